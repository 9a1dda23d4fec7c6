# Any classification set that torchvision can download, such as data.name=FashionMNIST.
name: ???
root: datasets  # torchvision downloads into this folder
options: {}  # further arguments of its class, such as +data.options.split=letters for EMNIST
size: null  # 64 or [height, width]; needed where the images differ in size
class_names: null  # the set's own
mean: [0.5]
std: [0.25]

eps: {linf: 8/255, l2: 0.5, nuclear: 1.0}
step_size: 2/255

model: resnet18
optimizer: {name: adam, lr: 0.001, weight_decay: 0.0}
batch_size: 128
epochs: 20
val_fraction: 0.05
test_fraction: 0.2  # kept back from training, if the set has no splits
augment: {shift: 0, flip: false}
