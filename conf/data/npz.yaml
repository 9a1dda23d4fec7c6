# Arrays x_test and y_test; for training x_train and y_train, and x_val and y_val if you have them.
name: npz
path: ???
layout: null  # nchw or nhwc, where the shape does not tell
size: null  # 224 or [height, width]; null keeps the size unless the model names one
class_names: null  # a list, or a text file with one name a line
numbering: null  # from1 if the first class is 1
mean: [0.5]
std: [0.25]

# null is the checkpoint's own; else ImageNet's for an ImageNet model, and CIFAR-10's for any other.
eps: {linf: null, l2: null, nuclear: null}
step_size: null

model: resnet18
optimizer: {name: adam, lr: 0.001, weight_decay: 0.0}
batch_size: 64
epochs: 20
val_fraction: 0.1
augment: {shift: 0, flip: false}
