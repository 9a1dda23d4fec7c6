defaults:
  - shared/settings@_here_
  - _self_

source: torchvision
name: ???  # such as resnet50, or resnet50.IMAGENET1K_V1
pretrained: true  # ignored when a checkpoint gives the weights
