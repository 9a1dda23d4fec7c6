"""The step of `MinNorm`: each image's radius follows the model's boundary inwards."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tracenorm.attacks.loop.annealed_step import AnnealedStep
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.best import BestSoFar
from tracenorm.attacks.loop.gradients import Reading

BEATEN = 1.25
"""In its second half, a run ends once it fails at this many times the smallest distance that its image has."""


@dataclass(kw_only=True)
class RadiusStep(AnnealedStep):
    """r <- r / (1 + rate) while the image is fooled and r (1 + rate) while it is not; the rate falls geometrically."""

    smallest: BestSoFar
    """Each image's smallest adversarial example. Its margins are minus the distances."""
    radii: Tensor
    rates: tuple[float, float]
    clearance: float
    """A success counts if its margin is this many times the error that the pass may have."""
    waits: float = 0
    """The share of the run over which the radius stays, since the readings are of noisy copies."""
    reports = False

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        self.waiting = step / steps < self.waits
        super().step(batch, reading, step, steps)

    def first_radii(self, batch: Batch) -> Tensor:
        return self.radii

    def next_radii(self, batch: Batch, reading: Reading, progress: float) -> Tensor:
        if self.waiting:
            return self.radii
        search, is_norm = batch.search, batch.region.ball.is_norm
        error = (batch.runner or search.source.runner).error + search.model.traits.rounding_error(reading.logits)
        fooled = reading.sure_margin > self.clearance * error
        distances = self.radii if is_norm else self.radii.floor()
        self.smallest.offer(batch.rows, self.images, -distances.where(fooled, torch.inf))
        self.smallest.note_classes(batch.rows, reading.logits, batch.goals)
        if progress > 0.5:
            self.stuck = ~fooled & (distances > BEATEN * -self.smallest.margin[batch.rows])
        first, last = self.rates
        growth = 1 + first ** (1 - progress) * last**progress
        smaller = self.radii / growth if is_norm else (self.radii / growth).minimum(distances - 0.5).clamp(min=1)
        return smaller.where(fooled, self.radii * growth)
