"""The sets that `norm=` knows by name."""

from math import inf

from tracenorm.errors import InputError
from tracenorm.geometry.ball import Ball
from tracenorm.geometry.lp import LpBall
from tracenorm.geometry.schatten import NuclearBall
from tracenorm.geometry.sparse import SparseBall

_BALLS = LpBall(inf), LpBall(2), LpBall(1), NuclearBall(), SparseBall(), SparseBall(pixels=True)
_NAMED = {ball.name: ball for ball in _BALLS}


def as_ball(norm: str | Ball) -> Ball:
    if isinstance(norm, Ball):
        return norm
    if str(norm).lower() not in _NAMED:
        raise InputError(f"norm={norm!r} is unknown; use {', '.join(_NAMED)} or a Ball object.")
    return _NAMED[norm.lower()]
