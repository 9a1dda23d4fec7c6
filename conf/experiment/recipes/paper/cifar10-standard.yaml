# ME-Net's recipe, without its layer.
schedule: steps
data:
  optimizer: {name: sgd, lr: 0.1, momentum: 0.9, weight_decay: 0.0001}
  batch_size: 256
  epochs: 200
