# One step from wide noise. The attack gives the radius, and validates.
defaults:
  - madry
  - _self_

name: nfgsm
_target_: tracenorm.training.NFGSM
