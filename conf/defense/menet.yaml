# Pure ME-Net: standard training behind the masking and estimating layer.
defaults:
  - standard
  - _self_

name: menet
menet:
  estimator: null # usvt, softimpute or nuclear
  keep: null # the range of the probability that a pixel is observed, such as [0.4,0.6]
  masks: null # how many probabilities in that range
  channels: null # joined or each
