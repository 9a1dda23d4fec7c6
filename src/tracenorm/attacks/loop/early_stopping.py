"""When a gradient run has settled on a peak that is far from fooling the model, further steps are wasted."""

from math import ceil, inf, isqrt

from torch import Tensor

from tracenorm.attacks.loop import losses
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.geometry import Region
from tracenorm.runtime.gradient_check import cosines

STEADY = 0.75
"""The least cosine with the run's first gradient. On a non-concave loss the gradient turns, and the run goes on."""


def steps_to_surface(region: Region, size: float) -> float:
    """The projected steps after which a steady gradient speaks for the whole ball.

    Only in Linf: elsewhere such steps spread thinly over the pixels, and pass by a model's thresholds.
    """
    return ceil(region.eps / size) if size and region.ball.name == "linf" else inf


class EarlyStopping:
    """For one run, which may give up an image after `patience` steps."""

    def __init__(self, batch: Batch, patience: float | None) -> None:
        # Only a loss in the logits' own units says how far the goal is.
        in_logits = batch.target_classes is not None or batch.criterion in (losses.logsumexp, losses.margin)
        applies = in_logits and batch.search.stops_early and batch.softening is None
        self._patience = patience if patience is not None and applies else inf
        self._first_gradient: Tensor | None = None

    def note(self, reading: Reading, step: int) -> None:
        if step == 0 and self._patience < inf:
            self._first_gradient = reading.gradient

    def take(self, kept: Tensor) -> None:
        if self._first_gradient is not None:
            self._first_gradient = self._first_gradient[kept]

    def out_of_reach(self, batch: Batch, images: Tensor, reading: Reading, step: int) -> Tensor | None:
        """Where the margin lacks more than a few Frank-Wolfe gaps plus a fifth of the linear gain across the ball.

        The gap bounds what a concave loss can still gain. The factor and the fifth allow for one that is not concave.
        """
        if self._first_gradient is None or step <= self._patience:
            return None
        if images.is_cpu and not _is_triangular(int(step - self._patience)):  # Each look costs a call of the oracle.
            return None
        region, gradient = batch.region, reading.gradient
        margin = reading.margin if batch.target_classes is None else batch.loss(reading.logits)
        vertex = region.clean.add(region.ball.oracle(gradient), alpha=region.eps)
        vertex, gaps = (region.clip(vertex), 2) if region.ball.name == "linf" else (vertex, 3)
        gap, gain = ((vertex - origin).mul_(gradient).sum((1, 2, 3)) for origin in (images, region.clean))
        return (-margin > gaps * gap.abs() + 0.2 * gain) & (cosines(gradient, self._first_gradient) > STEADY)


def _is_triangular(number: int) -> bool:
    """1, 3, 6, 10, 15 and so on."""
    return isqrt(8 * number + 1) ** 2 == 8 * number + 1
