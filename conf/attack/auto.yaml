# The strongest cascade, in Linf by default; attack.norm=nuclear or l2 for the others.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: auto
_target_: tracenorm.attacks.Auto
effort: null
