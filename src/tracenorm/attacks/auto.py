"""`Auto`: a cascade of short runs that spends its passes on the survivors that are closest to falling.

Every choice is made per image, from margins that the attack has seen, as ratios that no scaling of the logits changes.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from math import ceil, sqrt
from typing import Any, ClassVar

import torch
from torch import Tensor

from tracenorm.attacks.fgsm import VertexStep
from tracenorm.attacks.fwnucl import FrankWolfeStep
from tracenorm.attacks.loop import Rule, losses
from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.input_noise import InputNoise
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.attacks.pgd import ProjectedStep
from tracenorm.attacks.square import random_search
from tracenorm.flags import faults
from tracenorm.geometry import LpBall
from tracenorm.runtime.gradient_check import cosines as cosine_between

RIVALS = 9
RESTARTS = (
    (2.0, 60, (0.2, 0.3, 0.2), True),
    (1.0, 60, (0.3, 0.1, 0.4), False),
    (0.5, 120, (0.2, 0.3, 0.1, 0.3, 0.2), True),
    (0.3, 120, (0.3, 0.1, 0.2, 0.3, 0.4, 0.2), False),
    (0.2, 120, (0.3, 0.1, 0.2, 0.3, 0.4, 0.2), False),
)
"""For each round: how close an image must be, the steps, each run's noise, and whether each run aims at one class."""


class _Cascade:
    def __init__(self, search: Search, criterion: losses.Loss, effort: float) -> None:
        self.search, self.criterion, self.effort = search, criterion, effort
        self.runs = 0
        self.everyone = torch.ones_like(search.done)
        logits, goals = search.clean_logits, search.problem.goals
        self.clean_margin = search.problem.margin(logits)
        self.clean_leads = losses.without(logits - losses.logit_of(logits, goals)[:, None], goals)
        self.leads = search.best.class_margins = self.clean_leads.to(search.best.margin).clone()
        self.rivals = 0 if search.problem.targeted else min(RIVALS, logits.shape[1] - 1)

    def attack(self) -> None:
        search, rugged = self.search, ~self.everyone
        if not isinstance(search.region.ball, LpBall) and (batch := self._batch(self.everyone)) is not None:
            # Projected steps only approach a vertex of a spectral ball, where a nearly linear loss has its peak.
            run(batch, VertexStep(), 1, batch.region.clean)
        self.climb(self.everyone, 10, start=search.region.clean)
        if search.source.exists:
            self.scout()
            before = self.gain()
            self.climb(self.everyone, 20, blurs=[0.3])
            steadiness = self.steadiness()
            rugged = (self.gain() > 1.1 * before) | (steadiness < 0.3)
            self.polish()
            # A gradient also turns a little when another class takes the lead, so these must show a second peak.
            before = self.gain()
            for blur in (0.3, 0.1) * self.rounds(1):
                self.climb(rugged | (steadiness < 0.55), 60, blurs=[blur])
            rugged |= self.gain() > 1.01 * before
            self.restart(rugged)
        # Noise would decide which proposals a random search keeps, and in training nothing has checked for noise.
        if not search.model.traits.random and (search.judged or not search.source.exists):
            self.search_blindly(rugged)

    def scout(self) -> None:
        """A few steps towards each of the likeliest wrong classes show which of them are worth more."""
        for rank, rivals in enumerate(self.clean_leads.topk(self.rivals).indices.T):
            self.climb(self.everyone if rank < 3 else self.within(1), 4, rivals)

    def polish(self) -> None:
        for rank, reach in enumerate((0.5, 0.4, 0.3)[: max(1, self.rivals)]):
            self.climb(self.within(reach, rank), 20, self.rival(rank) if self.rivals else None)
        for _ in range(self.rounds(1)):
            self.climb(self.within(0.05), 60, self.rival(0) if self.rivals else None)

    def steadiness(self) -> Tensor:
        """The cosine between the gradients at the clean image and at the best point."""
        cosines = torch.ones_like(self.clean_margin)
        if (batch := self._batch(self.everyone)) is not None:
            ends = (
                batch.read(at, gradient=True).gradient
                for at in (batch.region.clean, self.search.best.images[batch.rows])
            )
            cosines[batch.rows] = cosine_between(*ends).to(cosines)
        return cosines

    def restart(self, rugged: Tensor) -> None:
        """A loss with many local maxima repays more tries, each on fewer and closer images."""
        for reach, steps, blurs, aimed in RESTARTS:
            for _ in range(self.rounds(1)):
                ranks = range(len(blurs)) if aimed and self.rivals else ()
                rivals = torch.stack([self.rival(rank % self.rivals) for rank in ranks]) if ranks else None
                self.climb(rugged & self.within(reach), steps, rivals, blurs=blurs)

    def search_blindly(self, rugged: Tensor) -> None:
        """Where a few blind proposals beat the gradients, the gradients are not to be believed."""
        search, survivors, before = self.search, ~self.search.verdict.success & ~self.search.done, self.gain()
        self.guess(self.everyone, 10)
        blocked = bool(faults(search.flags))
        misled = self.everyone if blocked else survivors & (self.gain() > 1.05 * before)
        if not blocked and int(misled.sum()) >= max(3, int(survivors.sum()) / 4):
            search.flags.add("gradient_free_wins")
        self.guess(misled, self.rounds(5000))
        self.guess(rugged & ~misled & self.within(0.1), self.rounds(500))

    def gain(self) -> Tensor:
        """How far each image's margin has come."""
        return (self.search.best.margin - self.clean_margin).clamp(min=0)

    def within(self, reach: float, rank: int = 0) -> Tensor:
        """The images whose way still to go is at most `reach` times the way that they have come."""
        lead = self.leads.topk(rank + 1).values[:, rank] if rank else self.search.best.margin
        return -lead <= reach * sqrt(max(1, self.effort)) * self.gain()

    def rival(self, rank: int) -> Tensor:
        """The wrong class that has come `rank`-th closest to the true one so far."""
        return self.leads.topk(rank + 1).indices[:, rank]

    def rounds(self, count: int) -> int:
        return ceil(count * max(1, self.effort))

    def climb(
        self,
        chosen: Tensor,
        steps: int,
        rivals: Tensor | None = None,
        start: Tensor | None = None,
        blurs: Sequence[float] = (),
    ) -> None:
        """One run on each chosen image, or one smoothed run for each of `blurs`, with `rivals` of shape (runs, N)."""
        if (batch := self._batch(chosen)) is None:
            return
        region, rows = batch.region, batch.rows
        rule: Rule = FrankWolfeStep("harmonic")
        if region.ball.has_projection:
            signs = region.ball.name == "linf"  # Sign steps gain nothing from momentum or from knowing the box.
            momentum = 0 if signs or steps < 10 else 0.7 if blurs else 0.5
            rule = ProjectedStep(2 * region.eps, decays=True, momentum=momentum, box_aware=not signs)
        if blurs:
            batch = batch.repeated(len(blurs))
            rule = InputNoise(rule, region.clean.new_tensor(blurs).repeat_interleave(len(rows)))
        batch = batch if rivals is None else replace(batch, target_classes=rivals[..., rows].flatten())
        run(batch, rule, self._scaled(steps), batch.random_start() if start is None else start[rows])

    def guess(self, chosen: Tensor, steps: int) -> None:
        if (batch := self._batch(chosen)) is not None:
            random_search(batch.region.ball).search(replace(batch, criterion=losses.margin), self._scaled(steps))

    def _batch(self, chosen: Tensor) -> Batch | None:
        self.runs += 1
        rows = (chosen & ~self.search.done).nonzero()[:, 0]
        return Batch.of(self.search, rows, self.criterion, self.runs) if len(rows) else None

    def _scaled(self, steps: int) -> int:
        return max(1, ceil(steps * min(1, self.effort)))


@dataclass(frozen=True, eq=False)
class Auto(Attack):
    """The worst case per image over gradient, smoothed and gradient-free runs, on any set, with nothing to tune.

    `effort` scales the budget: below 1 the runs get shorter, and above 1 there are more of them, on more images.
    """

    _: KW_ONLY
    effort: float = 1.0
    adaptive: ClassVar[bool] = True

    @property
    def planned_steps(self) -> int:
        return 100

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"steps": None, "start": "random"}

    def search(self, search: Search) -> None:
        _Cascade(search, self.criterion, self.effort).attack()
