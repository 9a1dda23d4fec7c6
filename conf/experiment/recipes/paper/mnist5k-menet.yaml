defaults:
  - paper/mnist-menet@_here_
