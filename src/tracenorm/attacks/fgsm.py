"""The fast gradient sign method (Goodfellow et al. 2015)."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search


class VertexStep(Rule):
    """x <- clip(x + eps * oracle(g)): the best single step if the loss were linear."""

    keeps_last = True

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.images = start

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        region = batch.region
        self.images = region.clip(region.clean.add(region.ball.oracle(reading.gradient), alpha=region.eps))


@dataclass(frozen=True, eq=False)
class FGSM(Attack):
    """One step of the whole radius along the sign of the gradient (Goodfellow et al. 2015)."""

    @property
    def keeps_last(self) -> bool:
        return True

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"steps": 1}

    def search(self, search: Search) -> None:
        batch = Batch.of(search, search.open_rows(), self.criterion)
        run(batch, VertexStep(), 1, batch.region.clean, alone=True)
