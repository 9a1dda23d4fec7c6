source: torchvision
name: ???  # such as resnet50, or resnet50.IMAGENET1K_V1
pretrained: true  # ignored when a checkpoint gives the weights

# null takes each of these from the checkpoint, the model or the data: see docs/own-model.md.
classes: null
class_names: null
mean: null
std: null
size: null
crop: null
weights_key: null
ignore_keys: []
