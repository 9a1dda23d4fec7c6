# Your own network, from [0, 1] images to logits. Set mean and std if it expects normalised images.
defaults:
  - shared/settings@_here_
  - _self_

source: custom
factory: ???  # module.function, importable from the working directory
args: {}  # keywords for the factory: +model.args.depth=20
