"""When a gradient run has settled on a peak that is far from fooling the model, further steps are wasted."""

from math import ceil, inf, isqrt

from torch import Tensor

from tracenorm.attacks.region import Region
from tracenorm.geometry import LpBall

STEADY = 0.75
"""The least cosine with the run's first gradient. On a rugged loss the gradient turns, and the run always goes on."""


def steps_to_cross(region: Region, size: float) -> float:
    """The projected steps after which a steady gradient speaks for the whole ball.

    Only in Linf: elsewhere such steps spread thinly over the pixels, and pass by the thresholds of a rugged model.
    """
    return ceil(2 * region.eps / size) if size and region.ball.name == "linf" else inf


def is_due(steps: int) -> bool:
    """After 1, 3, 6, 10, 15 steps and so on, since each look costs a call of the oracle."""
    return isqrt(8 * steps + 1) ** 2 == 8 * steps + 1


def hopeless(region: Region, images: Tensor, lead: Tensor, gradient: Tensor, first_gradient: Tensor) -> Tensor:
    """Where `lead`, which must pass zero, lacks more than twice the Frank-Wolfe gap plus a fifth of the set's reach.

    The gap bounds what a concave loss can still gain. The factor and the reach allow for one that is not concave.
    """
    vertex = region.clean.add(region.ball.oracle(gradient), alpha=region.eps)
    if region.ball.name == "linf":
        vertex = region.clip(vertex)
    gap, reach = ((vertex - origin).mul_(gradient).sum((1, 2, 3)) for origin in (images, region.clean))
    return (-lead > 2 * gap.abs() + 0.2 * reach) & (cosine_between(gradient, first_gradient) > STEADY)


def cosine_between(first: Tensor, second: Tensor) -> Tensor:
    """Per image, for gradients of any scale; 0 if either is zero."""
    unit = LpBall(2).oracle
    return unit(first).mul_(unit(second)).sum((1, 2, 3))
