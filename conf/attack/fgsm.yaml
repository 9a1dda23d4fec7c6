# One step along the gradient's sign.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: fgsm
_target_: tracenorm.attacks.FGSM
