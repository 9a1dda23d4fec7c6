"""Projected gradient attacks: one step rule, and the named attacks that are settings of it."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass
from math import cos, inf, pi
from typing import Any

import torch
from torch import Tensor

from tracenorm.attacks import outlook
from tracenorm.attacks.base import Attack
from tracenorm.attacks.loop import Batch, Rule, run
from tracenorm.attacks.region import Region
from tracenorm.attacks.search import Reading, Search
from tracenorm.attacks.smoothing import Smoothed
from tracenorm.errors import InputError
from tracenorm.geometry import Ball, LpBall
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
        return outlook.steps_to_cross(region, self.size)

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
        if not isinstance(region.ball, LpBall):
            self.images = region.shrink(self.images)


class VertexStep(Rule):
    """x <- clip(x + eps * oracle(g)): the best single step if the loss were linear."""

    keeps_last = True

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.images = start

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        region = batch.region
        self.images = region.clip(region.clean.add(region.ball.oracle(reading.gradient), alpha=region.eps))


@dataclass(frozen=True, eq=False)
class Restarted(Attack):
    """An attack that runs one rule `restarts` times. Runs after the first always start at random."""

    steps: int = 20
    _: KW_ONLY
    restarts: int = 1
    start: str = "random"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("start", "zero", "random")

    @abstractmethod
    def rule(self, eps: float) -> Rule:
        """A fresh rule for one run."""

    def search(self, search: Search) -> None:
        for restart in range(self.restarts):
            batch = Batch.of(search, search.open_rows(), self.criterion, restart)
            if len(batch.rows):
                start = batch.random_start() if restart or self.start == "random" else batch.region.clean
                run(batch, self.rule(search.region.eps), self.steps, start, alone=self.restarts == 1)


def require_projection(attack: Attack) -> None:
    if not attack.ball.has_projection:
        name = type(attack).__name__
        raise InputError(
            f"{name} needs an exact projection, which the set {attack.ball.name} lacks; use FWNucl or Auto."
        )


@dataclass(frozen=True, eq=False)
class FGSM(Attack):
    """clip(x + eps sign g) (Goodfellow et al. 2015)."""

    @property
    def keeps_last(self) -> bool:
        return True

    def search(self, search: Search) -> None:
        batch = Batch.of(search, search.open_rows(), self.criterion)
        run(batch, VertexStep(), 1, batch.region.clean, alone=True)


@dataclass(frozen=True, eq=False, kw_only=True)
class FGM(FGSM):
    """The steepest single step in any norm: eps g / ||g||_2 for L2, and all of eps on the largest entry for L1."""

    norm: str | Ball = "l2"


@dataclass(frozen=True, eq=False)
class PGD(Restarted):
    """Projected gradient ascent from a random start (Madry et al. 2018).

    Without a `step_size`, the step falls on a cosine from twice the radius. `smoothing` is the deviation of the
    noise under which the first gradients are taken.
    """

    step_size: Any = None
    _: KW_ONLY
    momentum: float = 0.0
    smoothing: float = 0.0

    def __post_init__(self) -> None:
        super().__post_init__()
        require_projection(self)

    def longest_path(self, eps: float) -> float:
        return inf if self.step_size is None else self.step_size * self.steps

    def rule(self, eps: float) -> Rule:
        size = 2 * eps if self.step_size is None else self.step_size
        rule = ProjectedStep(size, self.step_size is None, self.momentum, box_aware=self.ball.name != "linf")
        return Smoothed(rule, self.smoothing) if self.smoothing else rule

    def describe(self) -> dict[str, Any]:
        # Stored results are matched by their settings, and name smoothing only where it was used.
        return {name: value for name, value in super().describe().items() if name != "smoothing" or value}


@dataclass(frozen=True, eq=False, kw_only=True)
class PGDNucl(PGD):
    """PGD on the nuclear ball, with a normalised step and the exact projection."""

    norm: str | Ball = "nuclear"
    start: str = "zero"
    momentum: float = 0.5


@dataclass(frozen=True, eq=False)
class IFGSM(Attack):
    """Steps of `step_size` (by default eps / steps) from the clean image; the last iterate (Kurakin et al. 2017)."""

    steps: int = 10
    step_size: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        require_projection(self)

    def longest_path(self, eps: float) -> float:
        return eps if self.step_size is None else self.step_size * self.steps

    @property
    def keeps_last(self) -> bool:
        return True

    def search(self, search: Search) -> None:
        size = search.region.eps / self.steps if self.step_size is None else self.step_size
        batch = Batch.of(search, search.open_rows(), self.criterion)
        rule = ProjectedStep(size, momentum=getattr(self, "momentum", 0), keeps_last=True)
        run(batch, rule, self.steps, batch.region.clean, alone=True)


@dataclass(frozen=True, eq=False)
class MIFGSM(IFGSM):
    """I-FGSM along m <- momentum * m + g / mean|g| (Dong et al. 2018)."""

    momentum: float = 1.0
