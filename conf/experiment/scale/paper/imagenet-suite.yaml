samples: 4000
subset: correct
attack:
  members:
    fwnucl: {eps: [1, 5, 10]}
    random_start: null
    fwnucl_10: null
    fwnucl_50: null
    fwnucl_100: null
    pgdnucl: null
    carlini_wagner: null
