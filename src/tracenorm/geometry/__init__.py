"""Distortion sets and their batched linear algebra. Nothing here knows of networks."""

from tracenorm.geometry.ball import Ball
from tracenorm.geometry.groups import GroupBall
from tracenorm.geometry.lp import LpBall
from tracenorm.geometry.measure import measure
from tracenorm.geometry.names import as_ball
from tracenorm.geometry.noise import Noise
from tracenorm.geometry.schatten import NuclearBall, SchattenBall

__all__ = ["Ball", "GroupBall", "LpBall", "Noise", "NuclearBall", "SchattenBall", "as_ball", "measure"]
