# null takes each of these from the checkpoint, the model or the data: see docs/own-model.md.
classes: null
class_names: null
mean: null
std: null
size: null
crop: null
crop_mode: null  # center, squash or border
weights_key: null
ignore_keys: []
