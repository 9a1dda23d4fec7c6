# The smallest perturbation by a penalty method. With no eps, any distance counts.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: carlini_wagner
_target_: tracenorm.attacks.CarliniWagner
steps: null
search_steps: null
initial_const: null
step_size: null
confidence: null
