# One steepest step, in L2 by default.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: fgm
_target_: tracenorm.attacks.FGM
