"""Who is fooled. Only the reference model says so, and only of images that lie in the threat model."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from tracenorm.attacks.loop.best import BestSoFar, last_of_each
from tracenorm.attacks.loop.gradients import GradientSource
from tracenorm.attacks.loop.problem import Problem
from tracenorm.geometry import Region
from tracenorm.runtime import ReferenceModel
from tracenorm.runtime.isolation import seeded

SCORE_DRAWS = 16
LEAST_DRAWS = 4
"""Fewer cannot show that nearly every draw of a random model is fooled."""


class Outcome(NamedTuple):
    images: Tensor
    distance: Tensor
    success: Tensor
    score: Tensor


class Verdict(ABC):
    """It holds each image's confirmed adversarial example, where there is one, and judges the rest at the end."""

    one_pass_decides: bool
    """Whether a single pass shows what the model makes of an image."""

    def __init__(self, model: ReferenceModel, problem: Problem, region: Region, source: GradientSource) -> None:
        self._model, self._problem, self._region, self._source = model, problem, region, source
        self.reference = model.runner(problem.images)
        self.examples = problem.images.clone()
        self.distance = region.clean.new_zeros(len(problem.images))
        self.success = torch.zeros_like(problem.labels, dtype=torch.bool)

    @property
    def can_confirm(self) -> bool:
        return self.one_pass_decides or self._source.draws >= LEAST_DRAWS

    @property
    def flags(self) -> set[str]:
        return set()

    def confirm(self, rows: Tensor, images: Tensor, confidence: float = 0) -> tuple[Tensor, Tensor]:
        """Put the images inside the region, and record those that succeed. Returns their margins and successes."""
        candidates, distance = self._region.take(rows).confine(images, self.examples.dtype)
        truth = self._source.read(rows, candidates.to(images.dtype), runner=self.reference)
        # Clear of rounding error, so that the verdict holds at any batch size.
        succeeds = truth.sure_margin > confidence + self._model.traits.rounding_error(truth.logits)
        won = last_of_each(rows, succeeds, len(self.success)).nonzero()[:, 0]
        self.examples[rows[won]], self.distance[rows[won]] = candidates[won], distance[won].to(self.distance)
        self.success[rows[won]] = True
        return truth.margin, succeeds

    @abstractmethod
    def conclude(self, best: BestSoFar, rows: Tensor, keeps_last: bool) -> Outcome:
        """The outcome for every image. Those in `rows` still have a best candidate to be judged."""


class DeterministicVerdict(Verdict):
    one_pass_decides = True

    def conclude(self, best: BestSoFar, rows: Tensor, keeps_last: bool) -> Outcome:
        outcome = Outcome(self.examples, self.distance, self.success.clone(), best.margin.clone())
        if len(rows):
            candidates, distance = self._region.take(rows).confine(best.images[rows], self.examples.dtype)
            truth = self._source.read(rows, candidates.to(best.images.dtype), runner=self.reference)
            won = self._problem.is_success(truth.logits, rows)
            outcome.score[rows] = truth.margin
            # A confirmed earlier iterate stands in for a stronger-looking one that fails.
            use = (won | ~self.success[rows] | keeps_last).nonzero()[:, 0]
            outcome.images[rows[use]], outcome.success[rows[use]] = candidates[use], won[use]
            outcome.distance[rows[use]] = distance[use].to(self.distance)
        return outcome


class RandomVerdict(Verdict):
    """One candidate for each image, judged on one draw that the search has never seen."""

    one_pass_decides = False

    @property
    def flags(self) -> set[str]:
        return {"single_draw"} if self._source.draws == 1 else set()

    def conclude(self, best: BestSoFar, rows: Tensor, keeps_last: bool) -> Outcome:
        problem, score = self._problem, best.margin
        if len(rows):
            self.examples[rows], distance = self._region.take(rows).confine(best.images[rows], self.examples.dtype)
            self.distance[rows] = distance.to(self.distance)
        with seeded(self.examples.device, "score", problem.seed, int(problem.indices[0])):
            score = self._fooling_rate().to(score)
        logits = self._model.verdict(self.examples, problem.seed, problem.indices)
        self._source.passes += 1
        return Outcome(self.examples, self.distance, problem.is_success(logits), score)

    def _fooling_rate(self) -> Tensor:
        """Over further draws, with the mean margin to break ties."""
        everyone, images = (
            torch.arange(len(self.examples), device=self.examples.device),
            self.examples.to(self.distance),
        )
        looks = (self._source.read(everyone, images, runner=self.reference, draws=1) for _ in range(SCORE_DRAWS))
        margins = torch.stack([look.margin for look in looks])
        mean = margins.mean(0)
        return (margins > 0).to(mean).mean(0) + mean / (1 + mean.abs()) / (2 * SCORE_DRAWS)


def verdict_for(model: ReferenceModel) -> type[Verdict]:
    return RandomVerdict if model.traits.random else DeterministicVerdict
