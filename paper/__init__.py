"""Reproduce "Trace-Norm Adversarial Examples". `python -m paper --help` says how."""
