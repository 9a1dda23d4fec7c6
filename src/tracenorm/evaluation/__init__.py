"""One evaluator below three doors: `evaluate`, `AttackCallback` and the command line, which runs the callback.

This file imports nothing, so that `evaluate` does not bring in Lightning.
"""
