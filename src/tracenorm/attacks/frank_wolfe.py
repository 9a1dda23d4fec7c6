"""Frank-Wolfe on any set: FWnucl (Kazemi, Kerdreux and Wang, "Trace-Norm Adversarial Examples")."""

from dataclasses import KW_ONLY, dataclass

import torch
from torch import Tensor

from tracenorm.attacks.gradient import Restarted
from tracenorm.attacks.loop import Batch, Rule
from tracenorm.attacks.search import Reading
from tracenorm.geometry import Ball
from tracenorm.geometry.ball import per_image, ratio


@dataclass
class FrankWolfeStep(Rule):
    """d <- (1 - gamma) d + gamma eps oracle(g). The iterate d stays unclipped, and so of low rank."""

    schedule: str
    lipschitz: float | None = None
    random_start: bool = False

    def __post_init__(self) -> None:
        self.keeps_last = self.schedule == "paper"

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
            # Without a constant, the gradient is taken to change by its own length across the ball.
            natural = gradient.flatten(1).norm(dim=1) / (16 * batch.region.eps)
            curvature = natural if self.lipschitz is None else self.lipschitz
            return per_image(ratio(slope, curvature * move.square().sum((1, 2, 3))).clamp(0, 1))
        # Fit a parabola to the loss here, its slope, and the loss at a trial step.
        trial = 2 / (step + 2)
        ahead = batch.read(batch.region.clip(batch.region.clean + self.delta + trial * move))
        shortfall = slope * trial - (batch.loss(ahead.logits) - batch.loss(reading.logits))
        peak = torch.where(shortfall > 0, slope * trial**2 / (2 * shortfall), 1)
        return per_image(peak.clamp(trial / 4, 1).to(move))


@dataclass(frozen=True, eq=False)
class FWNucl(Restarted):
    """Frank-Wolfe, by default on the per-channel nuclear ball. `schedule` sets the step gamma at step t, from 0.

    paper:       1 / (t + 3), or 3 / (t + 3) with start="random"; returns the last iterate.
    harmonic:    2 / (t + 2).
    short:       <g, s - d> / (lipschitz ||s - d||^2), at most 1.
    line_search: the peak of a parabola fitted with one more forward pass.
    """

    schedule: str = "harmonic"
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
