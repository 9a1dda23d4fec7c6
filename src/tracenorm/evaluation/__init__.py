"""Attacks as a Lightning callback, and the evaluation of whole test sets that the command line runs with it."""

from tracenorm.evaluation.callback import AttackCallback

__all__ = ["AttackCallback"]
