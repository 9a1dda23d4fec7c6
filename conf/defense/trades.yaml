# Clean cross-entropy, plus beta times the divergence between clean and attacked predictions.
defaults:
  - madry
  - _self_

name: trades
_target_: tracenorm.training.Trades
steps: 10
beta: null
