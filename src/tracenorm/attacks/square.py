"""Random search without gradients: Square (Andriushchenko et al. 2020), and rank-one patches for other sets."""

from abc import abstractmethod
from bisect import bisect_left
from dataclasses import KW_ONLY, dataclass, replace
from functools import cache
from math import ceil, log, sqrt
from typing import ClassVar

import torch
from torch import Tensor

from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.losses import Loss, margin
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.errors import InputError
from tracenorm.geometry import Ball
from tracenorm.geometry.ball import per_image, ratio

_HALVINGS = (10, 50, 200, 500, 1000, 2000, 4000, 6000, 8000)
RACING_COPIES, CHECKPOINTS, OPTIMISM = 16, (64, 192, 576, 1728), 1.3
COARSE_PROPOSALS = 200
"""Later proposals gain less than bfloat16's rounding error, so exact logits weigh them."""
LATE_COPIES = 4
"""Late proposals nearly all fail, so weighing a few at once loses little, and spares most calls of the model."""
LEG_GROWTH, LATE_GAIN, LEAST_RISES = 1.3, 1.5, 10


def window(like: Tensor, tall: Tensor | int, wide: Tensor | int, where: Tensor) -> Tensor:
    """An (N, 1, H, W) mask of one rectangle per image, placed by (N, 2) uniform draws."""

    def band(length: int, side: Tensor | int, draw: Tensor) -> Tensor:
        offsets = torch.arange(length, device=like.device) - (draw * (length - side + 1)).floor()
        return (offsets >= 0) & (offsets < side)

    rows, columns = band(like.shape[2], tall, where[:, :1]), band(like.shape[3], wide, where[:, 1:2])
    return rows[:, None, :, None] & columns[:, None, None, :]


def _exact(batch: Batch, tag: object = "fine") -> Batch:
    return replace(batch, runner=batch.search.exact_runner, noise=batch.noise.fork(tag))


class RandomSearch(Rule):
    """Keep a proposal if it raises the loss; of several `copies`, the best."""

    needs_gradient = False
    places: Tensor
    """Which of the batch's images are still searched."""

    def search(self, batch: Batch, proposals: int) -> None:
        self._start(batch, self.first_guess(batch))
        self._leg(batch, min(proposals, COARSE_PROPOSALS))
        batch = self._side_by_side(batch, LATE_COPIES)
        while self.proposed < proposals and len(self.places):
            if batch.search.stops_early and batch.criterion is margin:
                self.take((~self._out_of_reach(proposals)).nonzero()[:, 0])
            self._leg(_exact(batch, self.proposed), min(proposals, ceil(LEG_GROWTH * self.proposed)))

    def _side_by_side(self, batch: Batch, copies: int) -> Batch:
        places = torch.cat([self.places + copy * len(batch.rows) for copy in range(copies)])
        self.take(torch.arange(len(self.places), device=places.device).repeat(copies))
        self.places, self.copies = places, copies
        return batch.repeated(copies)

    def _out_of_reach(self, proposals: int) -> Tensor:
        """Where the margin lacks more than all of its rise so far, and half as much again, per tripling of the steps.

        A loss that has seldom risen is flat or coarse, and may yet jump.
        """
        reach = LATE_GAIN * (self.loss - self.first_loss) * log(proposals / self.proposed, 3)
        return (self.loss + reach < 0) & (self.rises >= LEAST_RISES)

    def race(self, batch: Batch, proposals: int, start: Tensor | None = None) -> None:
        """In fewer steps, since most proposals fail, and only while the loss rises fast enough to reach 0 in time."""
        if not len(batch.rows):
            return
        self.copies, copies = RACING_COPIES, batch.repeated(RACING_COPIES)
        self._start(copies, self.first_guess(copies) if start is None else start.repeat(self.copies, 1, 1, 1))
        for end in (*(end for end in CHECKPOINTS if end < proposals), proposals):
            leg = replace(copies, noise=copies.noise.fork(end))
            self.earlier_loss = self.loss
            self._leg(leg if start is None and end <= COARSE_PROPOSALS else _exact(leg), end)
            # The loss rises about linearly with the logarithm of the proposals.
            rise = OPTIMISM * (self.loss - self.earlier_loss) * log(proposals / end, 3)
            self.take((~(self.loss + rise < 0)).nonzero()[:, 0])

    def _start(self, batch: Batch, start: Tensor) -> None:
        self.places, self.proposed = torch.arange(len(batch.rows), device=batch.rows.device), 0
        self.rises = torch.zeros_like(self.places)
        self.begin(batch, start)

    def _leg(self, batch: Batch, end: int) -> None:
        """Go on until `end` proposals have been made."""
        if end > self.proposed:
            run(batch.take(self.places), self, ceil((end - self.proposed) / self.copies), self.current)
            self.proposed = end

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.images = self.current = batch.region.clip(start)
        self.loss = start.new_full((len(start),), -torch.inf)

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        loss, images = batch.loss(reading.logits).to(self.loss), self.images
        if self.copies > 1:
            loss, best = loss.nan_to_num(-torch.inf).view(self.copies, -1).max(0)
            places = best * len(best) + torch.arange(len(best), device=best.device)
            loss, images = loss.repeat(self.copies), images[places.repeat(self.copies)]
        if step == self.proposed == 0:
            self.first_loss = loss
        if step:
            self.rises = self.rises + (loss > self.loss)
        self.current = images.where(per_image(loss > self.loss), self.current)
        self.loss = torch.fmax(loss, self.loss)
        self.images = self.propose(batch, self.proposed + step * self.copies)

    @abstractmethod
    def propose(self, batch: Batch, step: int) -> Tensor:
        """A change of `current`, inside the region."""

    def first_guess(self, batch: Batch) -> Tensor:
        return batch.region.clean


@dataclass
class _Squares(RandomSearch):
    share: float = 0.8

    def side(self, step: int) -> int:
        height, width = self.current.shape[2:]
        return min(max(round(sqrt(self.share / 2 ** bisect_left(_HALVINGS, step) * height * width)), 1), height, width)


class LinfSquares(_Squares):
    def first_guess(self, batch: Batch) -> Tensor:
        clean = batch.region.clean
        return clean + batch.region.eps * batch.noise.signs(clean.shape[1], 1, clean.shape[3])

    def propose(self, batch: Batch, step: int) -> Tensor:
        region, side = batch.region, self.side(step)
        draws = batch.noise.uniform(2 + self.current.shape[1])
        inside, shift = window(self.current, side, side, draws), region.eps * (draws[:, 2:, None, None] - 0.5).sign()
        proposal = region.clip(region.clean + shift).where(inside, self.current)
        # A proposal that changes nothing would waste a pass, so it takes the opposite signs.
        same = (proposal == self.current).flatten(1).all(1)
        return region.clip(region.clean + shift * per_image(1 - 2 * same)).where(inside, self.current)


@cache
def _bumps(side: int) -> Tensor:
    """A positive bump above a negative one, of unit L2 norm."""
    tail = (1 / torch.arange(1, side // 2 + 2) ** 2).flip(0).cumsum(0).flip(0)

    def bump(rows: int) -> Tensor:
        rings = torch.maximum((torch.arange(rows) - rows // 2).abs()[:, None], (torch.arange(side) - side // 2).abs())
        return tail[rings] / tail[rings].norm()

    pattern = torch.cat([bump(side // 2), -bump(side - side // 2)])
    return pattern / pattern.norm()


class L2Squares(_Squares):
    def _patterns(self, batch: Batch, side: int) -> Tensor:
        pattern = _bumps(side).to(batch.region.clean)
        turned = torch.where(batch.noise.uniform(1, 1, 1) < 0.5, pattern, pattern.T)
        return turned * batch.noise.signs(batch.region.clean.shape[1], 1, 1)

    def _on_sphere(self, batch: Batch, delta: Tensor) -> Tensor:
        return batch.region.clip(batch.region.clean + batch.region.eps * batch.region.ball.oracle(delta))

    def first_guess(self, batch: Batch) -> Tensor:
        delta = torch.zeros_like(batch.region.clean)
        height, width = delta.shape[2:]
        side = max(1, min(height, width) // 5)
        for top in range(height % side // 2, height - side + 1, side):
            for left in range(width % side // 2, width - side + 1, side):
                delta[..., top : top + side, left : left + side] = self._patterns(batch, side)
        return self._on_sphere(batch, delta)

    def propose(self, batch: Batch, step: int) -> Tensor:
        region, delta = batch.region, self.current - batch.region.clean
        side = min(max(self.side(step), 3) | 1, *delta.shape[2:])
        target, source = (window(delta, side, side, batch.noise.uniform(2)).expand_as(delta) for _ in range(2))

        def length(values: Tensor) -> Tensor:
            return torch.linalg.vector_norm(values, dim=(2, 3), keepdim=True)

        # The mass of both windows moves into the first, with what clipping took from the whole.
        lost = (region.eps**2 - delta.square().sum((1, 2, 3), keepdim=True)).clamp(min=0) / delta.shape[1]
        budget = (length(delta * (target | source)).square() + lost).sqrt()
        old = delta[target].view(*delta.shape[:2], side, side)
        new = self._patterns(batch, side) + ratio(old, length(old))
        return self._on_sphere(batch, (delta * ~source).masked_scatter(target, budget * ratio(new, length(new))))


@dataclass
class Patches(RandomSearch):
    """Add a rectangle of +1 or -1, which has rank one, then clip and shrink into the ball."""

    reach: float = 0.3
    """The longest side, as a share of the image's."""

    def propose(self, batch: Batch, step: int) -> Tensor:
        draws = batch.noise.uniform(4 + self.current.shape[1])
        tall, wide = ((draws[:, axis, None] * self.reach * self.current.shape[axis]).ceil() for axis in (2, 3))
        patch = window(self.current, tall, wide, draws) * (draws[:, 4:, None, None] - 0.5).sign()
        return batch.region.shrink(self.current + patch)


class Swaps(RandomSearch):
    """For a count of changes: undo a few of them, and set as many other pixels to black or white."""

    def propose(self, batch: Batch, step: int) -> Tensor:
        region = batch.region
        delta, places = self.current - region.clean, (1, *region.clean.shape[2:])
        swaps = max(1, region.eps / 2 ** (1 + bisect_left(_HALVINGS, step)))
        drawn = batch.noise.uniform(*places) < swaps / delta.shape[2:].numel()
        proposal = region.clip(batch.noise.signs(*delta.shape[1:]).to(delta).where(drawn, self.current)) - region.clean
        # The new changes come first, and chance decides which of the old ones stay.
        kept = region.ball.shrink((proposal != 0) * (drawn + batch.noise.uniform(*places)), region.eps) != 0
        return region.clip(region.clean + proposal * kept)


def random_search(ball: Ball, share: float = 0.8) -> RandomSearch:
    if not ball.is_norm:
        return Swaps()
    return LinfSquares(share) if ball.name == "linf" else L2Squares(share) if ball.name == "l2" else Patches()


@dataclass(frozen=True, eq=False)
class Square(Attack):
    """Random search without gradients (Andriushchenko et al. 2020). Outside Linf and L2 it proposes rank-one patches.

    Args:
        steps: The proposals of each run, at one forward pass each.
        restarts: The number of runs.
        p_init: The share of the image that the first windows cover.
    """

    steps: int = 5000
    _: KW_ONLY
    restarts: int = 1
    p_init: float = 0.8
    loss: str | Loss = "margin"
    uses_gradients: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.p_init <= 1:
            raise InputError(f"p_init={self.p_init} is out of range; give a share above 0 and up to 1.")

    @property
    def planned_steps(self) -> int:
        return self.steps * self.restarts

    def search(self, search: Search) -> None:
        for restart in range(self.restarts):
            batch = Batch.of(search, search.open_rows(), self.criterion, restart)
            if not len(batch.rows):
                return
            random_search(self.ball, self.p_init).search(batch, self.steps)
