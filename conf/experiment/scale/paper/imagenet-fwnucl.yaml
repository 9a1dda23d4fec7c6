samples: 4000
subset: correct
attack:
  eps: [1, 5, 10]
