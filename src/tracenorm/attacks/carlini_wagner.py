"""The attack of Carlini and Wagner (2017): Adam on a distance penalty plus c times the margin's hinge."""

from dataclasses import KW_ONLY, dataclass, replace
from math import sqrt
from typing import Any

import torch
from torch import Tensor

from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.boundary import boundary_normals, settle_on_boundary
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.losses import Loss
from tracenorm.attacks.loop.minimal import MinimalAttack
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.attacks.pgd import cosine
from tracenorm.geometry import Ball
from tracenorm.geometry.ball import per_image, ratio

SETTLED = 0.01
"""The search over c ends for an image when a round changes its distance by less than this share."""


@dataclass
class _Smallest:
    """Each image's smallest adversarial iterate so far, by row of the search."""

    images: Tensor
    distance: Tensor
    this_round: Tensor


@dataclass
class PenaltyStep(Rule):
    """One round of Adam. The box is kept by clipping: under tanh, black and white pixels would barely move."""

    smallest: _Smallest
    confidence: float
    const: Tensor
    rate: Tensor
    tau: Tensor | None
    """In Linf the penalty is sum max(|d| - tau, 0); in L2 it is ||d||^2."""
    reports = False

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.images, self.mean, self.square = start, torch.zeros_like(start), torch.zeros_like(start)

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        delta, smallest = self.images - batch.region.clean, self.smallest
        fools = reading.sure_margin > self.confidence
        distance = torch.linalg.vector_norm(delta.flatten(1), 2 if self.tau is None else torch.inf, dim=1)
        distance = distance.masked_fill(~fools, torch.inf)
        smallest.this_round[batch.rows] = torch.minimum(distance, smallest.this_round[batch.rows])
        better = distance < smallest.distance[batch.rows]
        smallest.images[batch.rows] = self.images.where(per_image(better), smallest.images[batch.rows])
        smallest.distance[batch.rows] = distance.where(better, smallest.distance[batch.rows])

        slope = delta.mul_(2) if self.tau is None else delta.sign().mul_(delta.abs() > per_image(self.tau))
        slope.addcmul_(per_image(self.const * ~fools), reading.gradient, value=-1)
        self.mean.lerp_(slope, 0.1)
        self.square.lerp_(slope.square_(), 0.001)
        correction = sqrt(1 - 0.999 ** (step + 1)) / (1 - 0.9 ** (step + 1))
        move = self.mean / self.square.sqrt().add_(1e-12)
        rate = per_image(self.rate * (correction * cosine(step, steps)))
        self.images = batch.region.clip(self.images.addcmul(rate, move, value=-1))


@dataclass(frozen=True, eq=False)
class CarliniWagner(MinimalAttack):
    """A minimal-norm attack in L2 or Linf (Carlini and Wagner 2017). It clips where the original uses tanh.

    Args:
        steps: The steps of each round.
        search_steps: The rounds that search each image's constant c, or in Linf its threshold.
        initial_const: The first c. By default it is fitted to each image, by linearising the model there.
        step_size: By default it is fitted in the same way.
        confidence: The logits by which a success must lead.
    """

    _: KW_ONLY
    norm: str | Ball = "l2"
    steps: int = 100
    search_steps: int = 9
    initial_const: float | None = None
    step_size: Any = None
    confidence: float = 0.0
    loss: str | Loss = "margin"

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_ball("l2", "linf")

    @property
    def planned_steps(self) -> int:
        return self.steps

    def search(self, search: Search) -> None:
        everyone = Batch.of(search, search.open_rows(), self.criterion)
        rows, l2 = everyone.rows, self.ball.name == "l2"
        smallest = _Smallest(search.best.images, *torch.full_like(search.best.margin, torch.inf).repeat(2, 1))
        nearest_classes, guess, slope = self._linearise(everyone)
        const = 3 * guess / slope if l2 else 1 / slope
        if self.initial_const is not None:
            const = torch.full_like(const, self.initial_const)
        knob = const if l2 else 1.2 * guess
        low, high = torch.zeros_like(knob), torch.full_like(knob, torch.inf)
        going = torch.arange(len(rows), device=rows.device)
        for round_ in range(self.search_steps):
            before, batch = smallest.distance[rows], everyone.take(going)
            if round_ == 0 and nearest_classes is not None:
                batch = replace(batch, target_classes=nearest_classes)
            reach = torch.where(before.isfinite(), before, guess * 2**round_)[going]
            spread = sqrt(search.region.clean.shape[1:].numel()) if l2 else 1
            rate = 0.2 * reach / spread if self.step_size is None else torch.full_like(reach, self.step_size)
            rule = PenaltyStep(
                smallest, self.confidence, (knob if l2 else const)[going], rate, None if l2 else knob[going]
            )
            smallest.this_round.fill_(torch.inf)
            run(batch, rule, self.steps, smallest.images[batch.rows])
            found = smallest.this_round[rows]
            won = found.isfinite() if l2 else found < before
            low, high = torch.where(won, low, knob), torch.where(won, knob, high) if l2 else smallest.distance[rows]
            knob = torch.where(high.isfinite(), (low.minimum(high) + high) / 2, knob * (10 if l2 else 2))
            settled = (before - found).abs() <= SETTLED * before if l2 else high - low <= SETTLED * high
            going = going[~(settled & before.isfinite())[going]]
            if not len(going):
                break
        fooled = everyone.take(smallest.distance[rows].isfinite().nonzero()[:, 0])
        settle_on_boundary(fooled, smallest.images[fooled.rows], self.confidence)

    def _linearise(self, batch: Batch) -> tuple[Tensor | None, Tensor, Tensor]:
        """The class whose linearised boundary is nearest, the distance to it, and its slope."""
        search, clean, dual = batch.search, batch.region.clean, 2 if self.ball.name == "l2" else 1
        classes, gaps, normals = boundary_normals(batch, 9)
        gaps, slopes = gaps + self.confidence, torch.linalg.vector_norm(normals.flatten(2), dual, dim=2)
        guess, nearest = (gaps / slopes).nan_to_num(torch.inf, torch.inf).min(1, keepdim=True)
        # A flat model would suggest a distance beyond the pixel box.
        largest = 0.1 * (sqrt(clean.shape[1:].numel()) if dual == 2 else 3)
        guess = guess[:, 0].clamp(1e-6, largest)
        slope = ratio(gaps.gather(1, nearest)[:, 0], guess).clamp(min=1e-12)
        return None if search.problem.targeted else classes.gather(1, nearest)[:, 0], guess, slope
