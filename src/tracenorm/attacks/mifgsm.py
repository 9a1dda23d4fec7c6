"""The iterative fast gradient sign method with momentum (Dong et al. 2018)."""

from dataclasses import dataclass, replace

from tracenorm.attacks.ifgsm import IFGSM
from tracenorm.attacks.pgd import ProjectedStep


@dataclass(frozen=True, eq=False)
class MIFGSM(IFGSM):
    """I-FGSM with momentum (Dong et al. 2018).

    Args:
        momentum: The factor in m <- momentum * m + g / mean(abs(g)), whose sign is the step.
    """

    momentum: float = 1.0

    def rule(self, eps: float) -> ProjectedStep:
        return replace(super().rule(eps), momentum=self.momentum)
