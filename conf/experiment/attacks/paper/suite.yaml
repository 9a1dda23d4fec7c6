# Each member is an attack's config, with the paper's settings on top.
defaults:
  - /attack/fwnucl@members.random_start
  - /attack/fwnucl@members.fwnucl_10
  - /attack/fwnucl@members.fwnucl_50
  - /attack/fwnucl@members.fwnucl_100
  - /attack/pgdnucl@members.pgdnucl
  - /attack/carlini_wagner@members.carlini_wagner
  - paper/fwnucl@members.fwnucl
  - paper/fwnucl@members.random_start
  - paper/fwnucl@members.fwnucl_10
  - paper/fwnucl@members.fwnucl_50
  - paper/fwnucl@members.fwnucl_100
  - paper/pgd@members.pgd
  - paper/fgsm@members.fgsm
  - paper/pgdnucl@members.pgdnucl
  - paper/carlini_wagner@members.carlini_wagner
  - _self_

members:
  fwnucl: {eps: [1, 3, 5]}
  random_start: {start: random}
  fwnucl_10: {steps: 10, eps: 5}
  fwnucl_50: {steps: 50, eps: 5}
  fwnucl_100: {steps: 100, eps: 5}
  auto_nuclear: null
  auto_linf: null
