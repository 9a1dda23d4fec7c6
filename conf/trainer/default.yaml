# Arguments of Lightning's Trainer; null stands for its default, and +trainer.NAME=VALUE adds another.
accelerator: auto
devices: 1
num_nodes: 1
strategy: auto
precision: null # null is bf16-mixed where the hardware has it natively, else 32-true
max_epochs: ${data.epochs}
max_steps: null
accumulate_grad_batches: null
gradient_clip_val: null
sync_batchnorm: null
deterministic: null
benchmark: null
check_val_every_n_epoch: null
limit_train_batches: null
limit_val_batches: null
num_sanity_val_steps: 0
log_every_n_steps: 1
enable_progress_bar: true
enable_model_summary: false
