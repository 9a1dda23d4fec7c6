# Iterative FGSM with momentum.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: mifgsm
_target_: tracenorm.attacks.MIFGSM
steps: null
step_size: null
momentum: null
