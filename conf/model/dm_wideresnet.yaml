# The wide ResNet in DeepMind's layout.
defaults:
  - shared/settings@_here_
  - _self_

name: dm_wideresnet
depth: 28
widen: 10
activation: null  # silu or relu; published weights do not show it
