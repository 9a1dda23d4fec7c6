# Training on adversarial examples. attack@defense.attack=NAME chooses any other attack.
defaults:
  - standard
  - /attack@attack: pgd
  - _self_

name: madry
_target_: tracenorm.training.Adversarial
steps: 7 # for each attack that leaves its own steps null
warmup: null # the share of training over which the radius grows from zero
weight_perturbation: null # the size of adversarial weight perturbation, such as 0.005
stretch: null # factors by norm on the training radius, such as {linf:1.1}
