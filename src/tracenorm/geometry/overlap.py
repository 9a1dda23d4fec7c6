"""The norm of overlapping groups: that of the cheapest way to split a perturbation among them."""

from functools import partial
from typing import NamedTuple, Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from tracenorm.geometry.ball import ratio
from tracenorm.geometry.spectral import filter_singular_values

SPLIT_ROUNDS, FIRST_THRESHOLD, DECAY, RELAXATION = 36, 0.2, 0.92, 1.7


class Groups(Protocol):
    """What a split needs to know of a group ball."""

    p: float
    r: float

    def split(self, delta: Tensor) -> Tensor: ...
    def index(self, like: Tensor) -> Tensor: ...
    def coverage(self, like: Tensor) -> Tensor: ...
    def block_norm(self, blocks: Tensor) -> Tensor: ...
    def weights_like(self, values: Tensor) -> Tensor: ...


def cheapest_split(ball: Groups, delta: Tensor) -> Tensor:
    """The cost of a split of delta among the groups, and so an upper bound on the norm."""
    blocks = _greedy_split(ball, delta)
    greedy = ball.block_norm(blocks)
    if (ball.p, ball.r) != (1, 1):
        return torch.minimum(greedy, ball.block_norm(ball.split(ratio(delta, ball.coverage(delta)))))
    used = ball.split(delta).flatten(2).any(2)
    weights = ball.weights_like(greedy)
    scale = (blocks.flatten(2).norm(dim=2) / weights).amax(1).view(-1, 1, 1, 1)
    splits = _Splits.of(ball, ratio(delta, scale), used)
    # The search needs no float64, since its result is completed to an exact split.
    found = _douglas_rachford(splits, ratio(blocks, scale)[used].float(), weights.expand_as(used)[used].float())
    blocks[used] = splits.nearest(found.to(delta))
    return torch.minimum(greedy, ball.block_norm(blocks * scale))


class _Splits(NamedTuple):
    """The (K, m, n) blocks that add up to some perturbations. Place 0 stands for the entries outside a group."""

    places: Tensor
    sums: Tensor
    shares: Tensor

    @staticmethod
    def of(ball: Groups, delta: Tensor, used: Tensor) -> "_Splits":
        places = ball.split(torch.arange(1, delta.numel() + 1, device=delta.device).view_as(delta))[used].flatten()
        counts = torch.bincount(places, minlength=delta.numel() + 1)[1:]
        return _Splits(places, pad(delta.flatten(), (1, 0)), pad(1 / counts.clamp(min=1).to(delta), (1, 0)))

    def nearest(self, blocks: Tensor) -> Tensor:
        missing = self.sums.index_add(0, self.places, blocks.flatten().to(self.sums), alpha=-1).mul_(self.shares)
        return blocks + missing.to(blocks).index_select(0, self.places).view_as(blocks)


def _douglas_rachford(splits: _Splits, blocks: Tensor, weights: Tensor) -> Tensor:
    """Towards the split with the least weighted sum of nuclear norms. A falling threshold saves rounds."""
    threshold = FIRST_THRESHOLD * weights[:, None]
    for _ in range(SPLIT_ROUNDS):
        split = splits.nearest(blocks)
        shrunk = filter_singular_values(blocks.lerp(split, 1 + DECAY), partial(_kept_above, threshold))
        blocks = split.lerp(blocks, DECAY).add_(shrunk - split, alpha=RELAXATION)
        threshold = threshold * DECAY
    return blocks


def _kept_above(threshold: Tensor, values: Tensor) -> Tensor:
    return (1 - threshold / values).clamp_(min=0)


def _greedy_split(ball: Groups, delta: Tensor) -> Tensor:
    """Give each pixel to the group around it that holds most of delta for its weight."""
    blocks = ball.split(delta)
    energy = blocks.flatten(2).norm(dim=2)
    rank = (energy / ball.weights_like(energy)).argsort(1).argsort(1)
    index = ball.index(delta[:, :1])[:, 0]
    claims = rank[..., None, None].expand_as(index)
    owner = rank.new_zeros(len(delta), delta.shape[2:].numel() + 1)
    owner.scatter_reduce_(1, index.flatten(1), claims.flatten(1), "amax")
    owned = owner.gather(1, index.flatten(1)).view_as(index) == claims
    return blocks * owned.repeat(1, 1, delta.shape[1], 1)
