"""`MinNorm`: each image's smallest fooling distance, in any set, from runs whose radius follows the boundary."""

from dataclasses import KW_ONLY, dataclass
from math import ceil
from typing import ClassVar

import torch
from torch import Tensor

from tracenorm.attacks.loop.annealed_step import AnnealedStep
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.best import BestSoFar
from tracenorm.attacks.loop.boundary import settle_on_boundary
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.minimal import MinimalAttack
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.geometry.ball import ratio


@dataclass(kw_only=True)
class RadiusStep(AnnealedStep):
    """Each radius shrinks while its image is fooled and grows while it is not, at a rate that falls over the run."""

    smallest: BestSoFar
    radii: Tensor
    first_rate: float
    last_rate: float
    noisy: bool = False
    reports = False

    def first_radii(self, batch: Batch) -> Tensor:
        return self.radii

    def next_radii(self, batch: Batch, reading: Reading, progress: float) -> Tensor:
        fooled = reading.sure_margin > 0
        if not self.noisy or progress > 0.75:
            self.smallest.offer(batch.rows, self.images, -self.radii.masked_fill(~fooled, torch.inf))
        rate = self.first_rate * (self.last_rate / self.first_rate) ** progress
        return self.radii * torch.where(fooled, 1 / (1 + rate), 1 + rate)


@dataclass(frozen=True, eq=False)
class MinNorm(MinimalAttack):
    """The smallest perturbation that fools the model, with nothing to tune. `effort` scales the budget."""

    _: KW_ONLY
    effort: float = 1.0
    counts_changes: ClassVar[bool] = True

    @property
    def planned_steps(self) -> int:
        return 100

    def search(self, search: Search) -> None:
        batch = Batch.of(search, search.open_rows(), self.criterion)
        smallest, clean = BestSoFar(search.region.clean), batch.region.clean
        reading = batch.read(clean, gradient=True)
        vertex = batch.region.ball.oracle(reading.gradient)
        radii = ratio(-reading.margin, (vertex * reading.gradient).sum((1, 2, 3)))
        radii = torch.minimum(radii, ratio(torch.full_like(radii, 0.1), vertex.square().mean((1, 2, 3)).sqrt()))
        rule = RadiusStep(1, 0.05, 0.6, smallest=smallest, radii=radii.clamp(min=1e-6), first_rate=0.3, last_rate=0.005)
        run(batch.softened(radii), rule, max(2, ceil(60 * self.effort)), clean)
        found = batch.take(smallest.margin[batch.rows].isfinite().nonzero()[:, 0])
        settle_on_boundary(found, smallest.images[found.rows])
