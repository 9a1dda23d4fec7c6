# The fewest changed features, by saliency. With no eps, any number counts.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: jsma
_target_: tracenorm.attacks.JSMA
variant: null
theta: null
gamma: null
candidates: null
