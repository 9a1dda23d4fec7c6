"""The sizes of a perturbation that the results record."""

from math import inf

from torch import Tensor

from tracenorm.geometry.lp import lp_norm
from tracenorm.geometry.spectral import singular_values


def measure(delta: Tensor) -> dict[str, Tensor]:
    """(N,) values for (N, C, H, W) perturbations.

    nuclear: the mean over the channels, as in the paper's tables.
    rank:    the most singular values above 1% of the image's largest that any channel has.
    pixels:  the places where a channel moves by more than half an 8-bit level.
    """
    flat, values = delta.flatten(1).float(), singular_values(delta)
    return {
        "l2": lp_norm(flat, 2),
        "linf": lp_norm(flat, inf),
        "nuclear": values.sum(-1).mean(-1).float(),
        "rank": (values > 0.01 * values.amax((1, 2), keepdim=True)).sum(-1).amax(-1),
        "pixels": (delta.abs() > 0.5 / 255).any(1).sum((1, 2)),
    }
