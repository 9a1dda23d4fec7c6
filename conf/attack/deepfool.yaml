# The nearest decision boundary. With no eps, any distance counts.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: deepfool
_target_: tracenorm.attacks.DeepFool
steps: null
overshoot: null
candidates: null
