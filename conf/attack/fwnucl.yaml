# Frank-Wolfe steps, in the nuclear ball by default.
defaults:
  - shared/settings@_here_
  - _self_
  - norm: null

name: fwnucl
_target_: tracenorm.attacks.FWNucl
steps: null
schedule: null
restarts: null
start: null
lipschitz: null
soft_gradients: null
