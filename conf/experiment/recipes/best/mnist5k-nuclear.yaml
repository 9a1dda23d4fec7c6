defaults:
  - best/mnist-nuclear@_here_
  - _self_

data:
  epochs: 10
