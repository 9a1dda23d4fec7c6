# 5,000 MNIST digits that ship with the package: 4,000 to train on and 1,000 to test on.
name: mnist5k
class_names: ["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"]
mean: [0.0]
std: [1.0]

eps: {linf: 0.3, l2: 2.0, nuclear: 1.0}
step_size: 0.01

model: smallcnn
optimizer: {name: adam, lr: 0.002, weight_decay: 0.0}
batch_size: 64
epochs: 10
val_fraction: 0.05
augment: {shift: 0, flip: false}
