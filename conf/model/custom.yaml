# Your own network, from [0, 1] images to logits. Set mean and std if it expects normalised images.
source: custom
factory: ???  # module.function, importable from the working directory
args: {}  # keywords for the factory: +model.args.depth=20

# null takes each of these from the checkpoint, the model or the data: see docs/own-model.md.
classes: null
class_names: null
mean: null
std: null
size: null
crop: null
weights_key: null
ignore_keys: []
