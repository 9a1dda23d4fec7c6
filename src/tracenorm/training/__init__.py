"""Defences as Lightning modules, with the optimisers, weight averaging and checkpoints that they train with."""

from tracenorm.training.averaging import moving_average
from tracenorm.training.checkpoints import AtomicCheckpointIO, Checkpoints
from tracenorm.training.defenses import NFGSM, Adversarial, Trades
from tracenorm.training.module import Defense
from tracenorm.training.optimizers import Optimization
from tracenorm.training.speed import speed_up

__all__ = [
    "NFGSM",
    "Adversarial",
    "AtomicCheckpointIO",
    "Checkpoints",
    "Defense",
    "Optimization",
    "Trades",
    "moving_average",
    "speed_up",
]
