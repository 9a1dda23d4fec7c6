"""The base of the gradient attacks that run one step rule from several starts."""

from abc import abstractmethod
from dataclasses import KW_ONLY, dataclass

from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search


@dataclass(frozen=True, eq=False)
class Restarted(Attack):
    """An attack that runs one step rule from several starts.

    Args:
        steps: The steps of each run.
        restarts: The number of runs. Those after the first always start at random.
        start: Whether the first run starts at the clean image ("zero") or at a "random" point of the ball.
        soft_gradients: Whether the backward pass also sees the units that a step could switch on.
    """

    steps: int = 20
    _: KW_ONLY
    restarts: int = 1
    start: str = "random"
    soft_gradients: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("start", "zero", "random")

    @property
    def planned_steps(self) -> int:
        return self.steps * self.restarts

    @abstractmethod
    def rule(self, eps: float) -> Rule:
        """A fresh rule for one run."""

    def search(self, search: Search) -> None:
        restart = 0
        while restart < self.restarts and len(rows := search.open_rows()):
            # An accelerator takes as long over a few images as over a full batch, so the survivors fill it.
            together = 1 if restart == 0 or rows.is_cpu else max(1, search.source.runner.chunk // len(rows))
            restarts = range(restart, min(restart + together, self.restarts))
            batch = Batch.side_by_side(search, rows, self.criterion, restarts)
            batch = batch.softened() if self.soft_gradients else batch
            start = batch.random_start() if restart or self.start == "random" else batch.region.clean
            run(batch, self.rule(search.region.eps), self.steps, start, alone=self.restarts == 1)
            restart += together
