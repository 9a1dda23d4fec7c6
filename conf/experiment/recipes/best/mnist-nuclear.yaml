# Steps under noise and without momentum find as much as twice as many plain ones.
data:
  eps: {nuclear: 3.0}
  optimizer: {lr: 0.002}
  batch_size: 64
  epochs: 8
trainer:
  gradient_clip_val: 1.0
defense:
  steps: 6
  attack_defaults: # for what an attack of this name leaves null
    pgdnucl: {smoothing: 0.2, momentum: 0}
