defaults:
  - shared/settings@_here_
  - _self_

name: wideresnet
depth: 34
widen: 10
bias: true  # of the last layer
