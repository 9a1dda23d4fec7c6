name: preactresnet18
width: 64  # channels of the first stage
shortcut: null  # what feeds the shortcut convolution: raw or activated; published weights do not show it
final_bn: true

# null takes each of these from the checkpoint, the model or the data: see docs/own-model.md.
classes: null
class_names: null
mean: null
std: null
size: null
crop: null
weights_key: null
ignore_keys: []
