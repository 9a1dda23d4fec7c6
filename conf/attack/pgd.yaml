# Projected gradient steps, in Linf by default.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: pgd
_target_: tracenorm.attacks.PGD
steps: null
step_size: null
momentum: null
smoothing: null
restarts: null
start: null
soft_gradients: null
