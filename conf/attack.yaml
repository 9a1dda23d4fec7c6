defaults:
  - job
  - _self_
  - attack: suite
  - model: null # only for weights that do not describe themselves, and for pretrained models
  - data: null # the checkpoint's own
  - experiment: null
  - optional experiment/attacks@attack: ${experiment}/${attack}
  - optional experiment/scale@_global_: ${experiment}/${data}-${attack}

checkpoint: null # a file, a folder, hf:NAME, timm:NAME, torchvision:NAME, or a list of these
samples: null # null attacks the whole test set
subset: random # how the samples are drawn: random, correct (correctly classified only) or first
seed: 0 # of the subset, the targets and the attacks
targets: null # random, next, data (the labels file's column) or a class number makes the attacks targeted
transfer: false # true scores each checkpoint on the others' examples; a list adds further target models
save_images: false # 8-bit PNG files with an index
allow_chance: false # go on although the clean accuracy is near chance
chunk: null # images attacked, and saved for resuming, at a time

# For a checkpoint's own data that has moved.
data:
  root: null
  path: null

trainer:
  accelerator: auto
  devices: 1
  num_nodes: 1
  strategy: auto
  enable_progress_bar: true

hydra:
  help:
    header: |
      Attack image classifiers, and write their robust accuracy to results.csv.

        tracenorm-attack checkpoint=PATH
        tracenorm-attack checkpoint=PATH attack=fwnucl attack.eps=[1,3,5] samples=1000
        tracenorm-attack -m checkpoint=A,B attack=fwnucl,pgd,fgsm
