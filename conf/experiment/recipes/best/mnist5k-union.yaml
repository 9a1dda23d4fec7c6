defaults:
  - best/mnist-union@_here_
  - _self_

data:
  epochs: 10
