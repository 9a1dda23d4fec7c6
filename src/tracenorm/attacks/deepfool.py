"""DeepFool (Moosavi-Dezfooli et al. 2016): step to the nearest linearised decision boundary."""

from dataclasses import KW_ONLY, dataclass, replace

import torch
from torch import Tensor

from tracenorm.attacks.loop import Rule, losses
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.minimal import MinimalAttack
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.geometry import Ball
from tracenorm.geometry.ball import per_image

SHORTLIST = 2
"""After the first step only this many of the nearest boundaries are followed."""


@dataclass
class BoundaryStep(Rule):
    """d <- d + |m_k| / ||grad m_k||_* oracle(grad m_k), for the class k whose margin m_k makes that step shortest."""

    overshoot: float
    candidates: int
    stops_at_once = True
    needs_gradient = False  # It takes its own, one per class, and only for the images that are still open.

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.images, self.delta = start, torch.zeros_like(start)

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        region, targeted = batch.region, batch.search.problem.targeted
        wrong = losses.without(reading.logits, batch.goals)
        if targeted:
            self.classes = wrong.argmax(1, keepdim=True)
        elif step == 0:
            self.classes = wrong.topk(min(self.candidates, batch.search.wrong_classes)).indices
        goals = batch.goals[:, None]

        def margins(logits: Tensor, place: slice) -> Tensor:
            margin = logits.gather(1, self.classes[place]) - logits.gather(1, goals[place])
            return -margin if targeted else margin

        linear = batch.read_objective(self.images, margins)
        normals = region.inward(self.images[:, None], linear.gradients)
        slopes = torch.linalg.vector_norm(normals.flatten(2), 2 if region.ball.name == "l2" else 1, dim=2)
        distances = (margins(reading.logits, slice(None)).abs() / slopes).nan_to_num(torch.inf, torch.inf)
        distances, nearest = distances.topk(min(SHORTLIST, distances.shape[1]), largest=False)
        self.classes, self.stuck = self.classes.gather(1, nearest), distances[:, 0].isinf()
        normal = normals[torch.arange(len(normals), device=normals.device), nearest[:, 0]]
        # The small extra length carries an image that sits on the boundary across it.
        length = distances[:, 0].masked_fill(self.stuck, 0).to(normal) + 3e-8 * 4 ** min(step, 7)
        self.delta = self.delta + per_image(length) * region.ball.oracle(normal)
        self.images = region.clip(region.clean + (1 + self.overshoot) * self.delta)


@dataclass(frozen=True, eq=False)
class DeepFool(MinimalAttack):
    """A minimal-norm attack in L2 or Linf that steps to the nearest linearised boundary (Moosavi-Dezfooli et al. 2016).

    After its first step, it follows the two nearest boundaries.

    Args:
        steps: The most steps for an image.
        overshoot: The share by which it steps past the boundary.
        candidates: How many wrong classes it considers, by their clean logits.
    """

    _: KW_ONLY
    norm: str | Ball = "l2"
    steps: int = 50
    overshoot: float = 0.02
    candidates: int = 9

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require_ball("l2", "linf")

    @property
    def planned_steps(self) -> int:
        return self.steps

    def search(self, search: Search) -> None:
        batch = Batch.of(search, search.open_rows(), self.criterion)
        # The distance to each boundary soon falls below bfloat16's error.
        batch = replace(batch, runner=search.exact_runner)
        run(batch, BoundaryStep(self.overshoot, self.candidates), self.steps, batch.region.clean)
