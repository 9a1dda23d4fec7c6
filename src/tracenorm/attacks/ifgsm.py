"""The iterative fast gradient sign method (Kurakin et al. 2017)."""

from dataclasses import dataclass
from typing import Any

from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.attacks.pgd import ProjectedStep


@dataclass(frozen=True, eq=False)
class IFGSM(Attack):
    """Projected sign steps from the clean image (Kurakin et al. 2017). It returns the last iterate.

    Args:
        steps: The number of steps.
        step_size: By default, the radius over the number of steps.
    """

    steps: int = 10
    step_size: Any = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_projection()

    @property
    def planned_steps(self) -> int:
        return self.steps

    @property
    def keeps_last(self) -> bool:
        return True

    def longest_path(self, eps: float) -> float:
        return self._size(eps) * self.steps

    def rule(self, eps: float) -> ProjectedStep:
        return ProjectedStep(self._size(eps), keeps_last=True)

    def search(self, search: Search) -> None:
        batch = Batch.of(search, search.open_rows(), self.criterion)
        run(batch, self.rule(search.region.eps), self.steps, batch.region.clean, alone=True)

    def _size(self, eps: float) -> float:
        return eps / self.steps if self.step_size is None else self.step_size
