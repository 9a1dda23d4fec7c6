# Madry's recipe: 100,000 steps.
schedule: constant
data:
  optimizer: {name: adam, lr: 0.0001}
  batch_size: 50
  epochs: 85
defense:
  steps: 40
  warmup: 0
  attack: {step_size: data, loss: cross_entropy}
