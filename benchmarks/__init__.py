"""Every feature beside its fastest peer. `python -m benchmarks --help` says how to run it."""
