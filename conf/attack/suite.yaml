# attack.members.pgd.eps=[0.1,0.2] sets a member's radii, and attack.members.fgsm=null drops a member.
defaults:
  - fwnucl@members.fwnucl
  - pgd@members.pgd
  - fgsm@members.fgsm
  - auto@members.auto_nuclear
  - auto@members.auto_linf
  - _self_

name: suite
members:
  auto_nuclear:
    norm: nuclear

eps: null # The members differ in their norms, so threats= gives the radii.

# For every member that leaves them null, and for the attacks of threats=.
loss: null
seed: null
draws: null
early_stop: null
mask: null
precision: null
effort: null # of Auto and MinNorm
