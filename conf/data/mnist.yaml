name: mnist
root: datasets  # torchvision downloads into this folder
path: null  # an .npz file to read instead
class_names: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
mean: [0.0]
std: [1.0]

eps: {linf: 0.3, l2: 2.0, nuclear: 1.0}
step_size: 0.01

model: smallcnn
optimizer: {name: adam, lr: 0.001, weight_decay: 0.0}
batch_size: 128
epochs: 20
val_fraction: 0.02
augment: {shift: 0, flip: false}
