"""PGD (Madry et al. 2018), and the projected step that its kin share."""

from dataclasses import KW_ONLY, dataclass
from math import cos, inf, pi
from typing import Any

import torch
from torch import Tensor

from tracenorm.attacks.gradient import Restarted
from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.early_stopping import steps_to_surface
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.input_noise import InputNoise
from tracenorm.geometry import LpBall, Region
from tracenorm.geometry.ball import ratio


def cosine(step: int, steps: int) -> float:
    """From 1 at the first step to nearly 0 at the last."""
    return (1 + cos(pi * step / steps)) / 2


@dataclass
class ProjectedStep(Rule):
    """x <- clip(project(x + size * ascent(m))), with m <- momentum * m + g / mean|g|."""

    size: float
    decays: bool = False
    momentum: float = 0
    keeps_last: bool = False
    box_aware: bool = False
    """Whether entries that point out of the pixel box give up their share of the step."""

    def patience(self, region: Region) -> float:
        return steps_to_surface(region, self.size)

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.images = batch.region.clip(start)
        self.velocity = torch.zeros_like(start) if self.momentum else None

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        region, gradient = batch.region, reading.gradient
        if self.box_aware:
            gradient = region.inward(self.images, gradient)
        if self.velocity is not None:
            gradient = ratio(gradient, gradient.abs().mean((1, 2, 3), keepdim=True))
            gradient = self.velocity = gradient.add_(self.velocity, alpha=self.momentum)
        size = self.size * cosine(step, steps) if self.decays else self.size
        self.images = region.project(self.images.add(region.ball.ascent(gradient), alpha=size))
        # Clipping can raise a spectral norm. Training judges no iterate, so it shrinks only the last.
        if batch.search.judged and not isinstance(region.ball, LpBall):
            self.images = region.shrink(self.images)


@dataclass(frozen=True, eq=False)
class PGD(Restarted):
    """Projected gradient ascent from a random start (Madry et al. 2018).

    Args:
        step_size: A fixed step. Without one, the step falls on a cosine from twice the radius.
        momentum: The share of the last direction that the next one keeps.
        smoothing: The deviation of the Gaussian noise under which the gradients are taken. It fades over 70% of the
            steps.
    """

    step_size: Any = None
    _: KW_ONLY
    momentum: float = 0.0
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_projection()

    def longest_path(self, eps: float) -> float:
        return inf if self.step_size is None else self.step_size * self.steps

    def rule(self, eps: float) -> Rule:
        size = 2 * eps if self.step_size is None else self.step_size
        rule = ProjectedStep(size, self.step_size is None, self.momentum, box_aware=self.ball.name != "linf")
        return InputNoise(rule, self.smoothing) if self.smoothing else rule
