# Any attack, around a scaled and shifted image. attack@attack.attack=pgd chooses the inner one.
defaults:
  - _self_
  - /attack@attack: auto

name: blind_spot
_target_: tracenorm.attacks.BlindSpot
scale: null
shift: null
# These replace the inner attack's.
eps: null
seed: null
loss: null
early_stop: null
