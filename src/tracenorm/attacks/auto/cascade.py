"""The driver of `Auto`'s stages. It knows how close each image is, and turns a stage into runs of the loop."""

from dataclasses import dataclass, replace
from itertools import cycle, islice
from math import ceil, sqrt

import torch
from torch import Tensor

from tracenorm.attacks.auto.stages import Stage, plan_for
from tracenorm.attacks.fgsm import VertexStep
from tracenorm.attacks.loop import Rule, losses
from tracenorm.attacks.loop.annealed_step import AnnealedStep
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.input_noise import InputNoise
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.attacks.square import random_search
from tracenorm.geometry import LpBall, Region
from tracenorm.geometry.ball import ratio
from tracenorm.runtime.gradient_check import cosines

CONCAVE = 0.5
"""The least cosine between the gradients at the clean image and across the ball, where the loss counts as concave."""
SOFT_GAIN = 1.25
"""A loss is also non-concave if a soft run on it gains this many times what the true gradient did."""
LEAST_GAIN = 0.05
"""As a share of the logits' spread. A search that is stuck on a plateau has gained nothing, however close it is."""
SOFTNESS_BY_TRY = (1, 2, 0.5, 5)
CONCAVE_SOFTNESS = 0.25
"""Outside Linf the widths are generous, which on a concave loss would only blur the gradient."""
SHORT_RANDOM_SEARCH = 100
SMALL_WINDOWS = 0.02


class Cascade:
    def __init__(self, search: Search, criterion: losses.Loss, effort: float) -> None:
        self.search, self._criterion, self.effort = search, criterion, effort
        self._runs = 0
        logits = search.clean_logits
        self._clean_margin = search.problem.margin(logits).to(search.best.margin)
        self._least_gain = LEAST_GAIN * search.model.traits.spread(logits).to(search.best.margin)
        if not search.problem.targeted:
            search.best.class_margins = losses.class_margins(logits, search.problem.goals).to(search.best.margin)
        self.concave = torch.zeros_like(search.done)
        search.extras["gradient_free"] = torch.zeros_like(search.done)

    def open(self) -> None:
        """A few true steps from the clean image, which fool most of the images that can be fooled."""
        search = self.search
        if not isinstance(search.region.ball, LpBall) and search.region.ball.is_norm:
            # Projected steps only approach a vertex of a spectral ball, where a nearly linear loss has its peak.
            batch = self._batch(search.open_rows())
            run(batch, VertexStep(), 1, batch.region.clean)
        batch, cosine = self._batch(search.open_rows()), torch.zeros_like(self._clean_margin)
        stage = plan_for(search).first
        rule = _FirstSteps(*stage.sizes, stage.momentum, record=[cosine])
        run(batch, rule, self._scaled(stage.steps), self._start(stage, batch))
        self.concave = (cosine > CONCAVE) & search.gradients_are_sound

    def gain(self) -> Tensor:
        """How far each image's margin has come."""
        return (self.search.best.margin - self._clean_margin).clamp(min=self._least_gain)

    def shortfall(self) -> Tensor:
        """What each image's margin lacks, in multiples of its gain."""
        return (-self.search.best.margin / self.gain()).nan_to_num(0).clamp(min=0)

    def entrants(self, stage: Stage) -> Tensor:
        return ~self.search.done & (self.shortfall() <= self._reach(stage))

    def run(self, stage: Stage, chosen: Tensor) -> None:
        batch = self._batch(chosen.nonzero()[:, 0])
        if not len(batch.rows):
            return
        if stage.family == "random":
            return self._search_at_random(stage, batch)
        before = self.gain()
        if stage.start == "best":  # What is left to gain there is less than a fast copy's error.
            batch = replace(batch, runner=self.search.exact_runner)
        if stage.family != "true":
            batch = batch.softened()
        if stage.targets and batch.region.ball.name != "linf":
            batch = batch.softer(torch.where(self.concave[batch.rows], CONCAVE_SOFTNESS, 1))
        batch = self._one_for_each_run(stage, batch)
        run(batch, self._rule(stage, batch.region), self._scaled(stage.steps), self._start(stage, batch))
        if not stage.targets:
            self.concave &= self.gain() <= SOFT_GAIN * before

    def _reach(self, stage: Stage) -> Tensor:
        return torch.where(self.concave, *stage.reach) * sqrt(max(1, self.effort))

    def _one_for_each_run(self, stage: Stage, batch: Batch) -> Batch:
        """Each image once for each of its target classes and tries."""
        if stage.targets and (margins := self.search.best.class_margins) is not None:
            margins, classes = margins[batch.rows].topk(min(stage.targets, self.search.wrong_classes))
            within = ratio(-margins, self.gain()[batch.rows, None]) <= self._reach(stage)[batch.rows, None]
            within[:, 0] = True
            batch = batch.towards(classes, within)
        if stage.tries == 1:
            return batch
        factors = batch.radii().new_tensor(list(islice(cycle(SOFTNESS_BY_TRY), stage.tries)))
        return batch.repeated(stage.tries).softer(factors.repeat_interleave(len(batch.rows)))

    def _rule(self, stage: Stage, region: Region) -> Rule:
        rule = AnnealedStep(*stage.sizes, stage.momentum, widens=stage.family != "true")
        return InputNoise(rule, min(stage.noise, region.eps)) if stage.noise else rule

    def _start(self, stage: Stage, batch: Batch) -> Tensor:
        region = batch.region
        if stage.start == "best":
            # The best of many readings by a fast copy is too high, and would hide small true gains. It is read again.
            self.search.best.margin[batch.rows] = -torch.inf
            return self.search.best.images[batch.rows]
        if stage.start == "vertex":
            return region.clean + region.eps * batch.random_vertex()
        if stage.start == "centre" and region.ball.name == "linf":
            return (region.clip(region.clean - region.eps) + region.clip(region.clean + region.eps)) / 2
        return region.clean

    def _search_at_random(self, stage: Stage, batch: Batch) -> None:
        search, fooled = self.search, self.search.verdict.success.clone()
        batch = replace(batch, criterion=losses.margin)
        if stage.start == "best":
            return random_search(batch.region.ball, SMALL_WINDOWS).race(batch, stage.steps, self._start(stage, batch))
        # Briefly where the loss is concave: there the gradient has found the only peak.
        concave = self.concave[batch.rows]
        for chosen, proposals in ((concave, SHORT_RANDOM_SEARCH), (~concave, self._scaled(stage.steps))):
            random_search(batch.region.ball).race(batch.take(chosen.nonzero()[:, 0]), proposals)
        if search.source.exists:
            search.extras["gradient_free"] |= search.verdict.success & ~fooled

    def _batch(self, rows: Tensor) -> Batch:
        self._runs += 1
        return Batch.of(self.search, rows, self._criterion, self._runs)

    def _scaled(self, steps: int) -> int:
        return max(1, ceil(steps * min(1, self.effort)))


@dataclass(kw_only=True)
class _FirstSteps(AnnealedStep):
    """It writes each image's cosine between its first gradient and its last into the tensor that `record` holds."""

    record: list[Tensor]

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        if step == 0:
            self.first_gradient = reading.gradient
        elif step == steps - 1:
            self.record[0][batch.rows] = cosines(self.first_gradient, reading.gradient).to(self.record[0])
        super().step(batch, reading, step, steps)
