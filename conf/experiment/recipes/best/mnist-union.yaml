# The Linf half makes the model flat, so both attacks start on soft gradients, and the nuclear one under strong noise.
data:
  eps: {nuclear: 3.0}
  optimizer: {lr: 0.003}
  batch_size: 64
  epochs: 4
trainer:
  gradient_clip_val: 1.0
defense:
  steps: 6
  stretch: {nuclear: 1.15}
  attack_defaults: # for what an attack of this name leaves null
    pgd: {soft_gradients: true}
    pgdnucl: {soft_gradients: true, smoothing: 0.35, momentum: 0}
