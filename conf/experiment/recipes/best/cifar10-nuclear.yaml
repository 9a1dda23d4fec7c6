# Two steps from the clean image are weaker than Auto, but leave the time for more epochs.
data:
  optimizer: {name: adamw, lr: 0.005, weight_decay: 0.02}
  batch_size: 64
  epochs: 18
defense:
  steps: 2
  attack: {start: zero}
