defaults:
  - shared/settings@_here_
  - _self_

name: lenet
