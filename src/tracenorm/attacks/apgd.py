"""APGD (Croce and Hein 2020): PGD with momentum and a per-image step that halves when progress stalls."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tracenorm.attacks.gradient import Restarted
from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.early_stopping import steps_to_surface
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.geometry import Region
from tracenorm.geometry.ball import per_image


def checkpoints(steps: int) -> dict[int, int]:
    """The steps after which progress is checked, each with the length of its window."""
    gap, shortest, decrease = (max(1, int(share * steps)) for share in (0.22, 0.06, 0.03))
    found, step = {}, gap
    while step < steps:
        found[step] = gap
        gap = max(gap - decrease, shortest)
        step += gap
    return found


class AdaptiveStep(Rule):
    """z <- project(x + size * ascent(g)), then x <- project(3/4 z + 1/4 (2 x - x_previous)).

    At each checkpoint, an image whose loss has stalled halves its step and returns to its best point.
    """

    def patience(self, region: Region) -> float:
        return steps_to_surface(region, 2 * region.eps)

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.images = self.previous = self.best = batch.region.clip(start)
        self.best_gradient = torch.zeros_like(start)
        self.size = start.new_full((len(start),), 2 * batch.region.eps)
        self.loss = self.best_loss = self.checked_loss = torch.full_like(self.size, -torch.inf)
        self.rises = torch.zeros_like(self.size)
        self.halved = torch.ones_like(self.size, dtype=torch.bool)

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        region, gradient, loss = batch.region, reading.gradient, batch.loss(reading.logits).to(self.size)
        better = per_image(loss > self.best_loss)
        self.best, self.best_gradient = self.images.where(better, self.best), gradient.where(better, self.best_gradient)
        self.rises = self.rises + (loss > self.loss) * (step > 0)
        self.loss, self.best_loss = loss, torch.maximum(loss, self.best_loss)
        if window := checkpoints(steps).get(step):
            self.halved = (self.rises <= 0.75 * window) | (~self.halved & (self.best_loss <= self.checked_loss))
            self.size = torch.where(self.halved, self.size / 2, self.size)
            back = per_image(self.halved)
            self.images, gradient = self.best.where(back, self.images), self.best_gradient.where(back, gradient)
            self.checked_loss, self.rises = self.best_loss, torch.zeros_like(self.rises)
        ahead = region.project(self.images.addcmul(per_image(self.size), region.ball.ascent(gradient)))
        if step:
            ahead = region.project(ahead.lerp(2 * self.images - self.previous, 0.25))
        self.previous, self.images = self.images, ahead


@dataclass(frozen=True, eq=False)
class APGD(Restarted):
    """Auto-PGD (Croce and Hein 2020), which adapts its own step size, on any set with an exact projection."""

    steps: int = 100

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_projection()

    def rule(self, eps: float) -> Rule:
        return AdaptiveStep()
