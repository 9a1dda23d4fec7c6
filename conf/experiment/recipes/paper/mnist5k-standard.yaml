defaults:
  - paper/mnist-standard@_here_
