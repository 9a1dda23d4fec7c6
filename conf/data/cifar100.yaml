defaults:
  - cifar10
  - _self_

name: cifar100
class_names: null  # the set's own
mean: [0.5071, 0.4865, 0.4409]
std: [0.2673, 0.2564, 0.2762]
