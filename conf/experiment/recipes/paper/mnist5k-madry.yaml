defaults:
  - paper/mnist-madry@_here_
