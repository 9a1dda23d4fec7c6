# Weights & Biases, on top of the local files.
name: wandb
project: tracenorm
entity: null
group: null # null: one group per sweep
tags: []
mode: null # online or offline; null: online if this machine is logged in
log_model: false # true: keep the checkpoints as an artifact
