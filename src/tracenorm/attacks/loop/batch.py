"""The images that are still in a run, and the loss that it ascends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tracenorm.attacks.loop import losses
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.search import Search
from tracenorm.attacks.loop.softening import Softening, measure_softening
from tracenorm.geometry import Noise, Region
from tracenorm.runtime.runner import Objective, Runner


@dataclass(frozen=True)
class Batch:
    search: Search
    rows: Tensor
    """Which of the search's images these are. An image may stand here several times."""
    region: Region
    noise: Noise
    criterion: losses.Loss
    target_classes: Tensor | None = None
    """If given, the loss is instead the margin of these classes over the true ones."""
    runner: Runner | None = None
    """If given, it runs the model in place of the search's own."""
    softening: Softening | None = None
    """If given, the gradients are soft."""

    @staticmethod
    def of(search: Search, rows: Tensor, criterion: losses.Loss, tag: object = 0) -> "Batch":
        """`tag` names the run, so that each run has its own random draws."""
        return Batch(search, rows, search.region.take(rows), search.noise.take(rows).fork(tag), criterion)

    @staticmethod
    def side_by_side(search: Search, rows: Tensor, criterion: losses.Loss, tags: Sequence[object]) -> "Batch":
        """The runs with these tags as one batch. On few images, they cost little more than one run."""
        keys = torch.cat([search.noise.take(rows).fork(tag).keys for tag in tags])
        return replace(Batch.of(search, rows.repeat(len(tags)), criterion), noise=Noise(keys))

    def repeated(self, count: int) -> "Batch":
        copies = self.take(torch.arange(len(self.rows), device=self.rows.device).repeat(count))
        return replace(copies, noise=Noise(torch.cat([self.noise.fork(copy).keys for copy in range(count)])))

    def towards(self, classes: Tensor, chosen: Tensor) -> "Batch":
        """A run for each chosen one of the (N, K) target classes."""
        places, ranks = chosen.nonzero().T
        runs, classes = self.take(places), classes[places, ranks]
        return replace(runs, target_classes=classes, noise=runs.noise.fork_each(classes))

    @property
    def goals(self) -> Tensor:
        return self.search.problem.goals[self.rows]

    def take(self, kept: Tensor) -> "Batch":
        classes = None if self.target_classes is None else self.target_classes[kept]
        region, noise = self.region.take(kept), self.noise.take(kept)
        softening = self.softening and self.softening.take(kept)
        rows = self.rows[kept]
        return replace(self, rows=rows, region=region, noise=noise, target_classes=classes, softening=softening)

    def softened(self, radii: Tensor | None = None) -> "Batch":
        """With soft gradients for balls of these radii, if the model lets them in."""
        source = self.search.source
        if not (source.exists and len(self.rows)):
            return self
        radii = self.radii() if radii is None else radii
        return replace(self, softening=measure_softening(source, self.rows, self.region, self.noise, radii))

    def softer(self, factors: Tensor) -> "Batch":
        """With each image's softness, if it has any, multiplied by its factor."""
        return replace(self, softening=self.softening and self.softening.scaled(factors))

    def radii(self) -> Tensor:
        return self.region.clean.new_full((len(self.rows),), self.region.eps)

    def loss(self, logits: Tensor, place: slice = slice(None)) -> Tensor:
        problem, rows = self.search.problem, self.rows[place]
        goals = problem.goals[rows]
        if self.target_classes is not None:
            return losses.logit_of(logits, self.target_classes[place]) - losses.logit_of(logits, goals)
        if problem.targeted:
            return losses.towards(self.criterion, logits, goals)
        if problem.soft_labels is not None and self.criterion is not losses.margin:
            goals = problem.soft_labels[rows]
        return self.criterion(logits, goals)

    def read(self, images: Tensor, gradient: bool = False, progress: float = 0) -> Reading:
        """With `gradient`, that of the batch's loss. Soft gradients harden with the run's `progress`, from 0 to 1."""
        widths = self.softening.at(progress) if self.softening and gradient else None
        objective = self._loss_column if gradient else None
        return self.search.source.read(self.rows, images, objective, self.runner, widths=widths)

    def read_objective(self, images: Tensor, objective: Objective | None) -> Reading:
        return self.search.source.read(self.rows, images, objective, self.runner)

    def random_start(self) -> Tensor:
        """Images in the ball, not yet clipped."""
        clean = self.region.clean
        return clean + self.region.eps * self.region.ball.sample(clean, self.noise)

    def random_vertex(self) -> Tensor:
        """Of the unit ball."""
        clean = self.region.clean
        return self.region.ball.oracle(self.noise.normal(*clean.shape[1:]).to(clean))

    def _loss_column(self, logits: Tensor, place: slice) -> Tensor:
        return self.loss(logits, place).reshape(-1, 1)
