defaults:
  - shared/settings@_here_
  - _self_

name: preactresnet18
width: 64  # channels of the first stage
shortcut: null  # what feeds the shortcut convolution: raw or activated; published weights do not show it
final_bn: true
