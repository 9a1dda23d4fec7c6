# Laid over the launcher's own defaults.
n_jobs: ${workers:} # one per GPU slot or, without GPUs, per core; never more than the sweep has jobs
batch_size: 1 # a worker takes one job at a time, so that none queues behind a long one
