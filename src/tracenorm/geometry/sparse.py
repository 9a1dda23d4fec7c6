"""L0: a limit on how many values or pixels change, however far. It is a count, not a norm."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tracenorm.geometry.ball import Ball, ratio
from tracenorm.geometry.lp import lp_vertex


@dataclass(frozen=True)
class SparseBall(Ball):
    """With `pixels`, all the channels of one place count once."""

    pixels: bool = False
    is_norm = False

    @property
    def name(self) -> str:
        return "pixels" if self.pixels else "l0"

    def norm(self, delta: Tensor) -> Tensor:
        return self._per_unit(delta.abs()).ne(0).sum((1, 2, 3)).to(delta.dtype)

    def oracle(self, direction: Tensor) -> Tensor:
        sizes = self._per_unit(direction.abs())
        return lp_vertex(sizes.flatten(1), 1).view(sizes.shape) * direction.sign()

    def shrink(self, delta: Tensor, eps: float) -> Tensor:
        return self.project(delta, eps)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return delta * _largest(self._per_unit(delta.square()), delta.new_full((len(delta),), eps))

    def ascent(self, gradient: Tensor) -> Tensor:
        return ratio(gradient, gradient.abs().amax((1, 2, 3), keepdim=True))

    def safe_radius(self, eps: float, rounding: float) -> float:
        return eps

    def nearest(self, delta: Tensor, radii: Tensor, clean: Tensor) -> Tensor:
        clipped = delta.clamp(-clean, 1 - clean)
        return clipped * _largest(self._per_unit(clipped * (2 * delta - clipped)), radii)

    def _per_unit(self, values: Tensor) -> Tensor:
        return values.sum(1, keepdim=True) if self.pixels else values


def _largest(scores: Tensor, counts: Tensor) -> Tensor:
    """A mask of each image's `counts` highest scores."""
    flat = scores.flatten(1)
    most = min(flat.shape[1], int(counts.max())) if flat.is_cpu else flat.shape[1]
    within = torch.arange(1, most + 1, device=flat.device) <= counts[:, None]
    return torch.zeros_like(flat, dtype=torch.bool).scatter_(1, flat.topk(most).indices, within).view(scores.shape)
