# The pre-activation ResNet in DeepMind's layout, which RobustBench calls DMPreActResNet.
defaults:
  - shared/settings@_here_
  - _self_

name: dm_preactresnet
depth: 18  # or 34
width: 64  # channels of the first stage
activation: null  # silu or relu; published weights do not show it
