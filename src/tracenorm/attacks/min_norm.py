"""`MinNorm`: each image's smallest fooling distance, in any set, from runs whose radius follows the boundary."""

from copy import deepcopy
from dataclasses import KW_ONLY, dataclass, replace
from math import ceil
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from tracenorm.attacks.loop import losses
from tracenorm.attacks.loop.annealed_step import hides_spikes, is_sparse
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.best import BestSoFar
from tracenorm.attacks.loop.boundary import boundary_normals, settle_on_boundary
from tracenorm.attacks.loop.input_noise import NOISY_SHARE, InputNoise
from tracenorm.attacks.loop.minimal import MinimalAttack
from tracenorm.attacks.loop.radius_step import RadiusStep
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.geometry.ball import per_image


class _Stage(NamedTuple):
    steps: int
    sizes: tuple[float, float]
    """The first and the last step, in radii."""
    rates: tuple[float, float]
    """The first and the last rate at which the radius changes."""
    widening: float = 1
    """The first radius, over the smallest distance so far."""
    clearance: float = 0
    momentum: float | None = None
    noise: float = 0


APPROACH = _Stage(14, (2, 0.3), (0.4, 0.05), clearance=3)
RANK_TARGETS = _Stage(6, (2, 0.5), (0, 0))
DESCEND = _Stage(36, (2, 0.15), (0.15, 0.01), widening=1.5)
THIN_OUT = _Stage(72, (3, 0.2), (0.25, 0.015), widening=4)
"""In place of `DESCEND` for L1 and L0, whose perturbations must start dense."""
SCATTER = _Stage(28, (3, 0.2), (0.2, 0.03), widening=0.95, momentum=0.7, noise=0.3)
"""As `Auto`'s stage of that name, in L2 and the spectral balls."""
REFINE = _Stage(30, (0.8, 0.03), (0.04, 0.002), clearance=1)

TARGETS = 9
DESCENTS = ((0, 0.5), (1, 0.2), (0, 0.04), (2, 0.1))
"""For each run of a descent: the rank of its target class, and its softness."""
SCATTERS = (3, 3)
"""The runs in each round."""
LARGEST_GUESS = 0.15
"""The root-mean-square change of a pixel. On a flat model, the linear estimate lies far beyond it."""
MOST_APPROACHES, FURTHER = 5, 8
LINEAR, OUT_OF_REACH = 1.15, 2
"""Where the linear estimate is right within the first factor, a class that it puts the second further off is left."""


@dataclass(frozen=True, eq=False)
class MinNorm(MinimalAttack):
    """Each image's smallest fooling distance in any set, so that one run gives the accuracy at every radius.

    Args:
        effort: Scales the length of the runs.
    """

    _: KW_ONLY
    effort: float = 1.0
    counts_changes: ClassVar[bool] = True

    @property
    def planned_steps(self) -> int:
        return 200

    def search(self, search: Search) -> None:
        descent = _Descent(Batch.of(search, search.open_rows(), self.criterion), self.effort)
        descent.approach()
        certain = deepcopy(descent.smallest)
        descent.descend()
        descent.scatter()
        descent.refine(certain)


class _Descent:
    """The stages of one search. Tensors have one entry for each image of `batch`."""

    def __init__(self, batch: Batch, effort: float) -> None:
        self.batch, self.effort = batch, effort
        self.smallest = BestSoFar(batch.search.region.clean)
        self.classes, self.estimates, self.nearest_vertex = _linearised(batch)

    @property
    def distances(self) -> Tensor:
        """Infinite where the image has not been fooled yet."""
        return -self.smallest.margin[self.batch.rows]

    def approach(self) -> None:
        """From the linear estimate to a first adversarial example, going further out for as long as there is none."""
        region = self.batch.region
        spread = self.batch.random_vertex().square().mean((1, 2, 3)).sqrt().clamp(min=1e-12)
        radii = (
            (1.05 * self.estimates[:, 0]).minimum(LARGEST_GUESS / spread).clamp(min=1e-6 if region.ball.is_norm else 1)
        )
        for _ in range(MOST_APPROACHES):
            left = self.distances.isinf().nonzero()[:, 0]
            start = region.clean + per_image(radii) * self.nearest_vertex if region.ball.is_norm else region.clean
            self._run(APPROACH, self.batch.take(left).softened(radii[left]), radii[left], start[left])
            radii = radii * FURTHER
        fooled = self.distances.isfinite().nonzero()[:, 0]
        self.batch, self.classes, self.estimates = self.batch.take(fooled), self.classes[fooled], self.estimates[fooled]

    def descend(self) -> None:
        """Several runs from the clean image, towards the classes that come closest at the distance found so far."""
        batch = self.batch.softened(self.distances)
        ranks, softness = (torch.tensor(column, device=batch.rows.device) for column in zip(*DESCENTS, strict=True))
        runs = batch.repeated(len(DESCENTS)).softer(softness.repeat_interleave(len(batch.rows)))
        if not batch.search.problem.targeted:
            margins, classes = self._ranked_targets(batch)
            ranks = ranks.clamp(max=classes.shape[1] - 1)
            runs = replace(runs, target_classes=classes[:, ranks].T.flatten())
            runs = runs.take(margins[:, ranks].T.flatten().isfinite().nonzero()[:, 0])
        self._run(THIN_OUT if is_sparse(batch.region.ball) else DESCEND, runs)

    def scatter(self) -> None:
        """True runs from random vertices under strong noise, on the images around which the model is not linear."""
        if not hides_spikes(self.batch.region.ball):
            return
        batch = self.batch.take((self._misestimate() > LINEAR).nonzero()[:, 0])
        for number, tries in enumerate(SCATTERS if len(batch.rows) else ()):
            runs = replace(batch, noise=batch.noise.fork(("scatter", number))).repeated(tries)
            radii = -self.smallest.margin[runs.rows] * SCATTER.widening
            self._run(SCATTER, runs, radii, runs.region.clean + per_image(radii) * runs.random_vertex())

    def refine(self, certain: BestSoFar) -> None:
        """With exact logits. A fast copy only approximates its boundary, so a descent's examples are not certain."""
        batch = replace(self.batch, runner=self.batch.search.exact_runner, criterion=losses.margin)
        radii, start, self.smallest = self.distances, self.smallest.images[batch.rows], certain
        self._run(REFINE, batch, radii, start)
        settle_on_boundary(batch, self.smallest.images[batch.rows])

    def _misestimate(self) -> Tensor:
        """The factor between each image's distance so far and its linear estimate."""
        return (self.distances / self.estimates[:, 0]).log().abs().exp()

    def _ranked_targets(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """The classes, closest first, and their margins; minus infinity for those that were not worth a run."""
        is_linear = self._misestimate()[:, None] < LINEAR
        chosen = ~is_linear | (self.estimates <= OUT_OF_REACH * self.estimates[:, :1])
        self.smallest.class_margins = torch.full_like(batch.search.clean_logits, -torch.inf)
        self._run(RANK_TARGETS, batch.towards(self.classes, chosen))
        margins = self.smallest.class_margins[batch.rows].gather(1, self.classes)
        self.smallest.class_margins = None
        margins, order = margins.masked_fill(~chosen, -torch.inf).sort(1, descending=True)
        return margins, self.classes.gather(1, order)

    def _run(self, stage: _Stage, batch: Batch, radii: Tensor | None = None, start: Tensor | None = None) -> None:
        radii = -self.smallest.margin[batch.rows] * stage.widening if radii is None else radii
        step = RadiusStep(
            *stage.sizes,
            momentum=stage.momentum,
            smallest=self.smallest,
            radii=radii,
            rates=stage.rates,
            clearance=stage.clearance,
            waits=NOISY_SHARE if stage.noise else 0,
        )
        rule = InputNoise(step, radii.clamp(max=stage.noise)) if stage.noise else step
        effort = max(1, self.effort) if stage is APPROACH else self.effort
        run(batch, rule, max(2, ceil(stage.steps * effort)), batch.region.clean if start is None else start)


def _linearised(batch: Batch) -> tuple[Tensor, Tensor, Tensor]:
    """The likeliest classes, nearest first; the distances to their linearised boundaries; the way to the nearest."""
    classes, gaps, normals = boundary_normals(batch, TARGETS)
    normals = batch.region.inward(batch.region.clean[:, None], normals)
    vertices = torch.stack([batch.region.ball.oracle(normal) for normal in normals.unbind(1)], 1)
    slopes = (vertices * normals).sum((2, 3, 4))
    distances, order = (gaps / slopes).nan_to_num(torch.inf).sort(1)
    return classes.gather(1, order), distances, vertices[torch.arange(len(order), device=order.device), order[:, 0]]
