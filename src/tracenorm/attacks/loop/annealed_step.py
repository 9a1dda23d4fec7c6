"""The step that `Auto` and `MinNorm` share. It serves any set, and gives each image a radius of its own."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.geometry import Ball, Region
from tracenorm.geometry.ball import per_image, ratio

THINNING = 0.7
"""The share of a run over which a widened ball shrinks to the real one."""


def is_sparse(ball: Ball) -> bool:
    return ball.name == "l1" or not ball.is_norm


def hides_spikes(ball: Ball) -> bool:
    """In L2 and the spectral balls, the highest peak may be a spike on a few pixels, which soft gradients blur."""
    return ball.name != "linf" and not is_sparse(ball)


@dataclass
class AnnealedStep(Rule):
    """x <- nearest(x + size * radius * ascent(m)), with m <- momentum * m + g / mean|g| and a size that falls
    geometrically from `first` to `last`. On a set without a projection it is a Frank-Wolfe step of size / 2.

    With `widens`, the run starts in a wider ball. A sparse perturbation then starts dense and
    thins out, rather than staying on the pixels that it chose first.
    """

    first: float = 2
    last: float = 0.05
    momentum: float | None = None
    widens: bool = False

    def begin(self, batch: Batch, start: Tensor) -> None:
        ball = batch.region.ball
        if self.momentum is None:  # It steadies steps that jump between vertices, and only slows smooth ones.
            self.momentum = 0.5 if ball.name == "linf" or is_sparse(ball) else 0.25
        self.widening = 1 if not self.widens or ball.name == "linf" else 4 if is_sparse(ball) else 2
        self.radii = self.first_radii(batch)
        self.images = self.latent = batch.region.clip(start)
        self.velocity = torch.zeros_like(start)
        if not ball.has_projection:
            self.point = ratio(start - batch.region.clean, per_image(self.radii))

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        region, gradient = batch.region, _usable(batch.region, self.images, reading.gradient)
        gradient = ratio(gradient, gradient.abs().mean((1, 2, 3), keepdim=True))
        self.velocity = gradient.add_(self.velocity, alpha=self.momentum or 0)
        self.radii = self.next_radii(batch, reading, (step + 1) / steps)
        size = self.first * (self.last / self.first) ** (step / max(1, steps - 1))
        if region.ball.has_projection:
            # A count drops all but the largest entries, so the others keep half of what they have gathered.
            base = self.images if region.ball.is_norm else self.images.lerp(self.latent, 0.5)
            self.latent = base.add(self._stride(region), alpha=size)
            self.images = region.nearest(self.latent, self.radii)
        else:
            self.point = self.point.lerp(region.ball.subset(batch.noise).oracle(self.velocity), min(1, size / 2))
            self.images = region.clip(region.clean.addcmul(per_image(self.radii), self.point))

    def first_radii(self, batch: Batch) -> Tensor:
        return batch.radii() * self._widened(0)

    def next_radii(self, batch: Batch, reading: Reading, progress: float) -> Tensor:
        return self.radii if self.widening == 1 else batch.radii() * self._widened(progress)

    def _widened(self, progress: float) -> float:
        factor = self.widening ** max(0, 1 - progress / THINNING)
        self.reports = factor == 1
        return factor

    def _stride(self, region: Region) -> Tensor:
        """One radius along the velocity, but no pixel further than across the box."""
        if region.ball.name == "linf":
            return self.velocity.sign().mul_(per_image(self.radii))
        direction = region.ball.ascent(self.velocity)
        largest = direction.abs().amax((1, 2, 3))
        return direction * per_image(torch.minimum(self.radii, ratio(torch.ones_like(largest), largest)))


def _usable(region: Region, images: Tensor, gradient: Tensor) -> Tensor:
    """Without the entries that could not move their pixel. In Linf they take nothing from the others."""
    if region.ball.name == "linf":
        return gradient
    # A pixel that has moved to the box's edge still defends its share of the radius.
    return gradient.where(images != region.clean, region.inward(images, gradient))
