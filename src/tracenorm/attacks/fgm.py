"""The fast gradient method: FGSM's single step, in any norm."""

from dataclasses import dataclass

from tracenorm.attacks.fgsm import FGSM
from tracenorm.geometry import Ball


@dataclass(frozen=True, eq=False, kw_only=True)
class FGM(FGSM):
    """The steepest single step in any norm: eps g / ||g||_2 for L2, and all of eps on the largest entry for L1."""

    norm: str | Ball = "l2"
