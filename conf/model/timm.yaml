defaults:
  - shared/settings@_here_
  - _self_

source: timm
name: ???  # such as resnet18.a1_in1k
pretrained: true  # ignored when a checkpoint gives the weights
