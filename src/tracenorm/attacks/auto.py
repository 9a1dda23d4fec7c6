"""`Auto`: a cascade of short runs that spends its passes on the survivors that are closest to falling."""

from collections.abc import Callable, Iterator
from dataclasses import KW_ONLY, dataclass, replace
from math import ceil, inf
from typing import Any, ClassVar

import torch
from torch import Tensor

from tracenorm.attacks import losses
from tracenorm.attacks.base import Attack
from tracenorm.attacks.frank_wolfe import FrankWolfeStep
from tracenorm.attacks.gradient import ProjectedStep
from tracenorm.attacks.loop import Batch, Rule, run
from tracenorm.attacks.search import Search


@dataclass(frozen=True, eq=False)
class Auto(Attack):
    _: KW_ONLY
    effort: float = 1.0
    adaptive: ClassVar[bool] = True

    @property
    def planned_steps(self) -> int:
        return 100

    def search(self, search: Search) -> None:
        for rank in range(3):
            batch = Batch.of(search, search.open_rows(), self.criterion, rank)
            rule = (
                ProjectedStep(2 * search.region.eps, True, box_aware=True)
                if self.ball.has_projection
                else FrankWolfeStep("harmonic")
            )
            run(batch, rule, 20, batch.random_start())
