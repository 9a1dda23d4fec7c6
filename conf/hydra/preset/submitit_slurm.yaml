# @package hydra.launcher
timeout_min: 240
cpus_per_task: 4
# Requeue a job that is preempted or out of time: it resumes from its own folder.
max_num_timeout: 20
