# PGD that adapts its own step size.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: apgd
_target_: tracenorm.attacks.APGD
steps: null
restarts: null
start: null
soft_gradients: null
