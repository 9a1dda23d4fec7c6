"""Frank-Wolfe on any set: FWnucl (Kazemi, Kerdreux and Wang, "Trace-Norm Adversarial Examples")."""

from dataclasses import KW_ONLY, dataclass, field
from math import inf

import torch
from torch import Tensor

from tracenorm.attacks.gradient import Restarted
from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.geometry import Ball, Region
from tracenorm.geometry.ball import per_image, ratio
from tracenorm.runtime.gradient_check import cosines


@dataclass
class FrankWolfeStep(Rule):
    """d <- (1 - gamma) d + gamma eps oracle(g). The iterate d stays unclipped, and so of low rank."""

    schedule: str
    lipschitz: float | None = None
    random_start: bool = False
    last_delta: Tensor = field(init=False)
    last_gradient: Tensor = field(init=False)

    def __post_init__(self) -> None:
        self.keeps_last = self.schedule == "paper"

    def patience(self, region: Region) -> float:
        return 3 if self.lipschitz is None else inf

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.delta = start - batch.region.clean
        self.images = batch.region.clip(start)

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        region = batch.region
        # The gradient of the loss at clip(x + d), which is zero where the clip is active.
        gradient = reading.gradient * ((region.clean + self.delta - self.images).abs_() < 1e-7)
        move = region.ball.subset(batch.noise).oracle(gradient).mul(region.eps).sub_(self.delta)
        self.delta = self.delta + move * self._gamma(batch, reading, gradient, move, step)
        self.images = region.clip(region.clean + self.delta)

    def _gamma(self, batch: Batch, reading: Reading, gradient: Tensor, move: Tensor, step: int) -> float | Tensor:
        if self.schedule == "paper":
            return (3 if self.random_start else 1) / (step + 3)
        if self.schedule == "harmonic":
            return 2 / (step + 2)
        slope = (gradient * move).sum((1, 2, 3))
        if self.schedule == "short":
            return per_image(self._short_step(gradient, ratio(slope, move.square().sum((1, 2, 3))), step))
        # Fit a parabola to the loss here, its slope, and the loss at a trial step.
        trial = 2 / (step + 2)
        ahead = batch.read(batch.region.clip(batch.region.clean + self.delta + trial * move))
        shortfall = slope * trial - (batch.loss(ahead.logits) - batch.loss(reading.logits))
        peak = torch.where(shortfall > 0, slope * trial**2 / (2 * shortfall), 1)
        return per_image(peak.clamp(trial / 4, 1).to(move))

    def _short_step(self, gradient: Tensor, slope: Tensor, step: int) -> Tensor:
        if self.lipschitz is not None:
            return (slope / self.lipschitz).nan_to_num(0).clamp(0, 1)
        gamma = torch.ones_like(slope)
        if step:
            # The curvature along the last move stands in for the constant, at no cost in model passes.
            moved = self.delta - self.last_delta
            bend = ratio((self.last_gradient - gradient).mul_(moved).sum((1, 2, 3)), moved.square_().sum((1, 2, 3)))
            gamma = (slope / bend.clamp(min=0)).nan_to_num(0).clamp(0.5 / (step + 2), min(1, 4 / (step + 2)))
            # A gradient that has turned means a non-concave loss, where short steps would settle on a poor peak.
            gamma = gamma.masked_fill(cosines(gradient, self.last_gradient) < 0.6, 2 / (step + 2))
        self.last_delta, self.last_gradient = self.delta, gradient
        return gamma


@dataclass(frozen=True, eq=False)
class FWNucl(Restarted):
    """Frank-Wolfe (Kazemi, Kerdreux and Wang 2020), by default on each channel's nuclear ball.

    Args:
        schedule: The step at time t, from 0. "harmonic" is 2 / (t + 2). "short" is the slope over the curvature along
            the last move, between 0.5 and 4 over t + 2, and harmonic where the gradient has turned. "line_search" takes
            the peak of a parabola, for one more forward pass. "paper" is 1 / (t + 3), or 3 / (t + 3) from a random
            start, and returns the last iterate.
        lipschitz: A fixed curvature, with which "short" is the textbook short step.
    """

    schedule: str = "short"
    _: KW_ONLY
    norm: str | Ball = "nuclear"
    start: str = "zero"
    lipschitz: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.schedule == "2/(t+2)":
            object.__setattr__(self, "schedule", "harmonic")
        self.require("schedule", "paper", "harmonic", "short", "line_search")

    @property
    def keeps_last(self) -> bool:
        return self.schedule == "paper"

    def rule(self, eps: float) -> Rule:
        return FrankWolfeStep(self.schedule, self.lipschitz, self.start == "random")
