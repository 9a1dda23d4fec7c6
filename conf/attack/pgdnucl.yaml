# Projected gradient steps in the nuclear ball.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: pgdnucl
_target_: tracenorm.attacks.PGDNucl
steps: null
step_size: null
momentum: null
smoothing: null
restarts: null
start: null
soft_gradients: null
