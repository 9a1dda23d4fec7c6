# The Linf half makes the model flat, so the nuclear attack starts on soft gradients, under strong noise.
# The Linf attack keeps true gradients: in a long run the model learns to fool soft ones.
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
    pgdnucl: {soft_gradients: true, smoothing: 0.35, momentum: 0}
