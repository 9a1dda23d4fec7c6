defaults:
  - job
  - _self_
  - data: mnist5k
  - model: null # the data's own choice
  - defense: standard
  - trainer: default
  - attack@monitor.attack: null # an attack that only reports on the validation split
  - attack: null # refused with a hint: it could mean the monitor's attack or the defence's
  - experiment: best # each defence's best known recipe; paper takes the paper's, and plain none
  - optional experiment/recipes@_global_: ${experiment}/${data}-${defense}

seed: 0
checkpoint: null # weights to start from
schedule: null # of the learning rate: triangle (the default), steps or constant

monitor:
  samples: 256
  every_n_epochs: 1

hydra:
  help:
    header: |
      Train an image classifier under a defence, and write checkpoints/best.ckpt and checkpoints/last.ckpt.

        tracenorm-train defense=madry
        tracenorm-train defense=menet data=cifar10 model=resnet18 trainer.max_epochs=100
        tracenorm-train -m defense=standard,madry,menet seed=0,1,2
