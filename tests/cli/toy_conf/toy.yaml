defaults:
  - job
  - _self_

cell: 0
act: work
trainer:
  accelerator: auto
  devices: 1
  enable_progress_bar: false
