"""Distortion sets and their batched linear algebra. Nothing here knows of networks."""

from tracenorm.geometry.ball import Ball
from tracenorm.geometry.groups import GroupBall
from tracenorm.geometry.lp import LpBall
from tracenorm.geometry.masks import Mask
from tracenorm.geometry.measure import measure
from tracenorm.geometry.names import as_ball
from tracenorm.geometry.noise import Noise
from tracenorm.geometry.region import Region
from tracenorm.geometry.schatten import NuclearBall, SchattenBall
from tracenorm.geometry.sparse import SparseBall
from tracenorm.geometry.threat_model import ThreatModel

__all__ = [
    "Ball",
    "GroupBall",
    "LpBall",
    "Mask",
    "Noise",
    "NuclearBall",
    "Region",
    "SchattenBall",
    "SparseBall",
    "ThreatModel",
    "as_ball",
    "measure",
]
