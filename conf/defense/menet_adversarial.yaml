# Adversarial training through the ME-Net layer, with a fresh mask on every pass.
defaults:
  - menet
  - madry
  - _self_

name: menet_adversarial
menet:
  keep: [0.4, 0.6]
