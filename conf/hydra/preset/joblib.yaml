# @package hydra.launcher
n_jobs: ${workers:} # one per GPU slot or, without GPUs, per core; never more than the sweep has jobs
batch_size: 1
