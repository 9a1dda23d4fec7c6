# Each image's smallest fooling distance, in Linf by default. With no eps, it gives the whole curve.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: min_norm
_target_: tracenorm.attacks.MinNorm
effort: null
