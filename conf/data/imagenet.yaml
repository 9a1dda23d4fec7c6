# torchvision's layout: val/ and, for training, train/, each with a folder per class.
name: imagenet
root: datasets/imagenet
size: null  # null is the model's own size, else 224
class_names: null  # a list, or a text file with one name a line
numbering: null  # how to read numbered classes: from0, from1 or sorted
mean: [0.485, 0.456, 0.406]
std: [0.229, 0.224, 0.225]

eps: {linf: 4/255, l2: 3.0, nuclear: 5.0}
step_size: 1/255

model: resnet50
optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.0001}
batch_size: 256
epochs: 90
val_fraction: 0.002
augment: {shift: 0, flip: true, min_area: 0.08}
