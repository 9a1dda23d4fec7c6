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
name: null # what the tables call the model
names: null # the same for several: [A,B] in the order of the checkpoints, or {PATH:A,PATH:B}
threats: null # radii by norm, as in {linf:4/255,nuclear:[1,3]}; Auto attacks each, and null asks for MinNorm's curve
samples: null # null attacks the whole test set
subset: random # how the samples are drawn: random, correct (correctly classified only) or first
seed: 0 # of the subset, the targets and the attacks
targets: null # random, next, data (the labels file's column) or a class number makes the attacks targeted
transfer: false # true scores each checkpoint on the others' examples; a list adds further target models
save_images: false # 8-bit PNG files with an index
allow_chance: false # go on although the clean accuracy is near chance
chunk: null # images attacked, and saved for resuming, at a time; null is up to 1,000 on a CPU, and fits a GPU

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
      How robust is this image classifier? Prints the answer, and writes results.csv and report.html.

        tracenorm-attack checkpoint=PATH
            a model from tracenorm-train, on its own data and radii
        tracenorm-attack checkpoint=hf:NAME data=folder data.path=photos 'threats={linf:4/255,nuclear:5}'
            a published model (also timm:NAME, torchvision:NAME), on your images and radii
        tracenorm-attack checkpoint=weights.pt model=custom model.factory=my_module.build data=cifar10
            your own network
        tracenorm-attack checkpoint=PATH 'threats={nuclear:null}' samples=200
            accuracy at every radius, to help you choose one
        tracenorm-attack 'checkpoint=[A,B]' 'names=[standard,robust]' samples=1000
            several models side by side
