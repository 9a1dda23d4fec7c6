name: cifar10
root: datasets  # torchvision downloads into this folder
path: null  # an .npz file to read instead
class_names: [airplane, automobile, bird, cat, deer, dog, frog, horse, ship, truck]
mean: [0.4914, 0.4822, 0.4465]
std: [0.2471, 0.2435, 0.2616]

eps: {linf: 8/255, l2: 0.5, nuclear: 1.0}
step_size: 2/255

model: resnet18
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.0005}
batch_size: 128
epochs: 30
val_fraction: 0.02
augment: {shift: 4, flip: true}
