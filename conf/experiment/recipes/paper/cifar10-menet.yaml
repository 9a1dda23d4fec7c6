defaults:
  - paper/cifar10-standard@_here_
  - _self_

defense:
  menet: {estimator: usvt, keep: [0.8, 1.0], masks: 10}
