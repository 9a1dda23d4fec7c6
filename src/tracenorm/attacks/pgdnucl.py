"""PGD on the nuclear ball."""

from dataclasses import dataclass

from tracenorm.attacks.pgd import PGD
from tracenorm.geometry import Ball


@dataclass(frozen=True, eq=False, kw_only=True)
class PGDNucl(PGD):
    """PGD on the nuclear ball, with a normalised step and the exact projection of the singular values."""

    norm: str | Ball = "nuclear"
    start: str = "zero"
    momentum: float = 0.5
