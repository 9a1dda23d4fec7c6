# Iterative FGSM from the clean image.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: ifgsm
_target_: tracenorm.attacks.IFGSM
steps: null
step_size: null
