source: timm
name: ???  # such as resnet18.a1_in1k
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
