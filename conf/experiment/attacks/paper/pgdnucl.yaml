# One draw of a random defence, and full-strength examples for the norm tables.
loss: cross_entropy
draws: 1
early_stop: false
steps: 20
eps: [1, 3, 5]
