# An image classifier of Hugging Face's transformers.
defaults:
  - shared/settings@_here_
  - _self_

source: hf
name: ???  # such as microsoft/resnet-50, or a folder that save_pretrained wrote
pretrained: true  # ignored when a checkpoint gives the weights
