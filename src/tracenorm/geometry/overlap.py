"""The norm of overlapping groups: that of the cheapest way to split a perturbation among them."""

from typing import Protocol

import torch
from torch import Tensor

from tracenorm.geometry.ball import ratio
from tracenorm.geometry.spectral import filter_singular_values

SPLIT_ROUNDS = 60


class Groups(Protocol):
    """What a split needs to know of a group ball."""

    p: float
    r: float

    def split(self, delta: Tensor) -> Tensor: ...
    def merge(self, blocks: Tensor, like: Tensor) -> Tensor: ...
    def index(self, like: Tensor) -> Tensor: ...
    def coverage(self, like: Tensor) -> Tensor: ...
    def block_norm(self, blocks: Tensor) -> Tensor: ...
    def weights_like(self, values: Tensor) -> Tensor: ...


def cheapest_split(ball: Groups, delta: Tensor) -> Tensor:
    """Douglas-Rachford on the split of delta among the groups. Every split that it visits is a valid bound."""
    coverage = ball.coverage(delta)

    def complete(blocks: Tensor) -> Tensor:
        return blocks + ball.split(ratio(delta - ball.merge(blocks, delta), coverage))

    blocks = _greedy_split(ball, delta)
    cheapest = ball.block_norm(blocks)
    if (ball.p, ball.r) != (1, 1):
        return torch.minimum(cheapest, ball.block_norm(complete(torch.zeros_like(blocks))))
    used = ball.split(delta).flatten(2).any(2)
    weights = ball.weights_like(cheapest)
    threshold = (0.1 * blocks.flatten(2).norm(dim=2) / weights).amax(1, keepdim=True) * weights
    cut = threshold.expand_as(used)[used][:, None]
    for round_ in range(SPLIT_ROUNDS):
        split = complete(blocks)
        if round_ % 10 == 9:
            cheapest = torch.minimum(cheapest, ball.block_norm(split))
        shrunk = torch.zeros_like(split)
        shrunk[used] = filter_singular_values((2 * split - blocks)[used], lambda s: ratio((s - cut).relu(), s))
        blocks = blocks + 1.5 * (shrunk - split)
    return cheapest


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
