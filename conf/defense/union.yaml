# Half of each batch is attacked in Linf and half in the nuclear ball; validation counts what withstands both.
defaults:
  - standard
  - /attack@attack.members.linf: pgd
  - /attack@attack.members.nuclear: pgdnucl
  - _self_

name: union
_target_: tracenorm.training.Adversarial
steps: 8
warmup: null
weight_perturbation: null
stretch: null
attack:
  members:
    nuclear:
      start: random
