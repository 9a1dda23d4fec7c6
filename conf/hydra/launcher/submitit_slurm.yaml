# Laid over the launcher's own defaults; `--cfg hydra -p hydra.launcher` lists them all.
name: tracenorm-${hydra.job.name}
timeout_min: 240
stderr_to_stdout: true
# A job that is preempted or about to time out is requeued, and resumes from its own folder.
max_num_timeout: 20
signal_delay_s: 30
