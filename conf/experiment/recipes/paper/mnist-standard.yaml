# Carlini and Wagner's recipe.
schedule: constant
data:
  optimizer: {name: sgd, lr: 0.01, momentum: 0.9}
  batch_size: 128
  epochs: 50
