# A folder per class, or images with a labels file, or images alone; at the top or under train/, val/ and test/.
name: folder
path: ???
labels: null  # a CSV file; null looks for labels.csv in the folder; false takes the model's predictions
size: null  # 224 or [height, width]; null keeps each image's size unless the model names one
channels: null  # 1 or 3; null follows the model
class_names: null  # a list, or a text file with one name a line
numbering: null  # how to read numbered classes: from0, from1 or sorted
mean: [0.5]
std: [0.25]

# null is the checkpoint's own; else ImageNet's for an ImageNet model, and CIFAR-10's for any other.
eps: {linf: null, l2: null, nuclear: null}
step_size: null

model: resnet18
optimizer: {name: adam, lr: 0.001, weight_decay: 0.0}
batch_size: 32
epochs: 20
val_fraction: 0.1
test_fraction: 0.2  # kept back from training, if the folder has no test/ or val/
augment: {shift: 0, flip: false, min_area: 1.0}
