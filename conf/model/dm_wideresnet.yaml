# The wide ResNet in DeepMind's layout.
name: dm_wideresnet
depth: 28
widen: 10
activation: null  # silu or relu; published weights do not show it

# null takes each of these from the checkpoint, the model or the data: see docs/own-model.md.
classes: null
class_names: null
mean: null
std: null
size: null
crop: null
weights_key: null
ignore_keys: []
