# Adversarial training in the nuclear ball.
defaults:
  - standard
  - /attack@attack: pgdnucl
  - _self_

name: nuclear
_target_: tracenorm.training.Adversarial
steps: 8
warmup: null
weight_perturbation: null
stretch: null
attack:
  start: random
