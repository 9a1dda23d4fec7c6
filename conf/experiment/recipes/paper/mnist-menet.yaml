# ME-Net's recipe.
schedule: steps
data:
  optimizer: {name: sgd, lr: 0.01, momentum: 0.9}
  batch_size: 256
  epochs: 200
defense:
  menet: {estimator: usvt, keep: [0.8, 1.0], masks: 10}
