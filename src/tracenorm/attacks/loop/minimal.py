"""The path of a minimal-norm attack: one search with no radius, which is then read at any radius."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from typing import Any, ClassVar

import torch
from torch import Tensor

from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.problem import Problem
from tracenorm.attacks.loop.result import Result
from tracenorm.attacks.loop.search import Search
from tracenorm.runtime import ReferenceModel


@dataclass(frozen=True, eq=False)
class MinimalAttack(Attack):
    """It looks for each image's smallest perturbation. With an `eps`, only those within it count."""

    eps: Any = None
    minimal: ClassVar[bool] = True

    @property
    def stops_early(self) -> bool:
        return False

    def _radius(self, eps: Any) -> Any:
        return None if eps is None else super()._radius(eps)

    def _at_radii(
        self, model: ReferenceModel, problem: Problem, logits: Tensor, clean: Result, radii: Sequence[Any]
    ) -> list[Result]:
        found = self._attack(model, problem.at(inf), logits, clean)
        return [_within(found, clean, inf if eps is None else eps) for eps in radii]

    def _search_for_training(self, model: ReferenceModel, problem: Problem) -> Search:
        return self._new_search(model, problem.at(inf), self._draws(model), judged=True)


def _within(found: Result, clean: Result, eps: float) -> Result:
    """The result at one radius: a candidate beyond it gives way to the clean image."""
    near = found.distance <= eps
    success = torch.where(near, found.success, clean.success)
    moved = near & success
    return replace(
        found,
        images=torch.where(moved.view(-1, 1, 1, 1), found.images, clean.images),
        success=success,
        robust=torch.where(moved, found.robust, clean.robust & ~success),
        distance=found.distance.masked_fill(~moved, 0).masked_fill(~success, inf),
        first_success_step=torch.where(near, found.first_success_step, clean.first_success_step),
        score=found.score.masked_fill(~near, -inf),
    )
