"""Where a job's figures go while it runs: metrics.csv, and Weights & Biases."""

STEP = "trainer/global_step"  # the x axis of every curve on W&B
