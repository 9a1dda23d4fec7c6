# Madry's recipe: 80,000 steps.
schedule: steps
data:
  optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.0002}
  batch_size: 128
  epochs: 209
defense:
  steps: 7
  warmup: 0
  attack: {step_size: data, loss: cross_entropy}
