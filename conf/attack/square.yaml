# Random search, without gradients.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: square
_target_: tracenorm.attacks.Square
steps: null
restarts: null
p_init: null
