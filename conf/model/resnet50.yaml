defaults:
  - shared/settings@_here_
  - _self_

name: resnet50
width: 64  # channels of the first stage
