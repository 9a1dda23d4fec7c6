"""Schatten balls: Lp balls on the singular values of the matrices that an image is cut into."""

from abc import abstractmethod
from copy import copy
from math import inf

import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.geometry.ball import Ball, ratio
from tracenorm.geometry.lp import PROJECTABLE, dual, exponent, lp_norm, lp_project, lp_vertex
from tracenorm.geometry.noise import Noise
from tracenorm.geometry.products import by_products, nuclear_norms, project_nuclear
from tracenorm.geometry.spectral import filter_singular_values, singular_values, top_singular_pair


class BlockBall(Ball):
    """|| w_g ||delta_g||_S(p) ||_r <= 1 over blocks g: the paper's equation 10, with the weights of equation 7."""

    p: float
    r: float
    _weights: Tensor | None = None  # (1 or N, G)
    _allowed: Tensor | None = None  # (N, G): the blocks that the oracle may use

    @abstractmethod
    def split(self, delta: Tensor) -> Tensor:
        """Cut (N, C, H, W) into (N, G, m, n) matrices."""

    @abstractmethod
    def merge(self, blocks: Tensor, like: Tensor) -> Tensor:
        """Add the matrices up into images: the adjoint of `split`."""

    @property
    def has_projection(self) -> bool:
        return self.p in PROJECTABLE and (self.r == inf or self.r == self.p == 1)

    def norm(self, delta: Tensor) -> Tensor:
        return self.block_norm(self.split(delta)).to(delta.dtype)

    def block_norm(self, blocks: Tensor) -> Tensor:
        return lp_norm(self._sizes(blocks), self.r)

    def oracle(self, direction: Tensor) -> Tensor:
        blocks = self.split(direction)
        gains, vertices = top_singular_pair(blocks) if self.p == 1 else self._full_vertices(blocks)
        if self.r != inf or self._weights is not None or self._allowed is not None:
            if self._allowed is not None:
                gains = gains * self._allowed
            # The paper picks the group by nuclear norm, but the dual norm is what the vertex gains.
            weights = self.weights_like(gains)
            vertices = vertices * (lp_vertex(gains / weights, self.r) / weights)[..., None, None]
        return self.merge(vertices, direction)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        if not self.has_projection:
            return super().project(delta, eps)
        if self.p == 1 and by_products(delta):
            return self.merge(project_nuclear(self.split(delta), eps, self.weights_like(delta), self.r == 1), delta)

        def keep(values: Tensor) -> Tensor:
            weights = self.weights_like(values)[..., None]
            if self.r == inf:
                return ratio(lp_project(values, self.p, eps / weights), values)
            kept = lp_project(values.flatten(1), 1, eps, weights.expand_as(values).flatten(1))
            return ratio(kept.view_as(values), values)

        return self.merge(filter_singular_values(self.split(delta), keep, in_float64=True), delta)

    def weights_like(self, values: Tensor) -> Tensor:
        return values.new_ones(1, 1) if self._weights is None else self._weights.to(values)

    def _sizes(self, blocks: Tensor) -> Tensor:
        quick = self.p == 1 and by_products(blocks)
        sizes = nuclear_norms(blocks) if quick else lp_norm(singular_values(blocks), self.p)
        return sizes * self.weights_like(sizes)

    def _full_vertices(self, blocks: Tensor) -> tuple[Tensor, Tensor]:
        gains = blocks.new_empty(blocks.shape[:2])

        def keep(values: Tensor) -> Tensor:
            values = values * (values > 1e-6 * values[..., -1:])  # What lies below is rounding error.
            gains.copy_(lp_norm(values, dual(self.p)))
            return ratio(lp_vertex(values, self.p), values)

        return gains, filter_singular_values(blocks, keep, in_float64=True)

    def _allow(self, allowed: Tensor) -> "BlockBall":
        part = copy(self)
        part._allowed = allowed
        return part


class SchattenBall(BlockBall):
    """The ball of the Lp norm of the singular values.

    Args:
        p: The exponent, from 1 to infinity.
        channels: How the colour channels share the radius. With "each", every channel has a ball of its own, as in the
            paper's tables. With "summed" their norms add up, as in its Section 3, and "random" is that ball with one
            random channel for each Frank-Wolfe step. With "stacked" they form one (C H) x W matrix.
    """

    def __init__(self, p: float = 1, channels: str = "each") -> None:
        if channels not in ("each", "summed", "random", "stacked"):
            raise InputError(f"channels={channels!r} is unknown; use each, summed, random or stacked.")
        self.p, self.channels = exponent("p", p), channels
        self.r = 1 if channels in ("summed", "random") else inf
        self._channel_count = 1

    @property
    def name(self) -> str:
        family = "nuclear" if self.p == 1 else f"schatten{self.p:g}"
        return family + {"each": "", "stacked": "-stacked"}.get(self.channels, "-summed")

    def split(self, delta: Tensor) -> Tensor:
        return delta.flatten(1, 2)[:, None] if self.channels == "stacked" else delta

    def merge(self, blocks: Tensor, like: Tensor) -> Tensor:
        return blocks.reshape(like.shape)

    def shrink(self, delta: Tensor, eps: float) -> Tensor:
        if self.channels != "each":
            return super().shrink(delta, eps)
        sizes = self._sizes(delta)
        return delta * torch.where(sizes > eps, eps / sizes, 1).to(delta.dtype)[..., None, None]

    def ascent(self, gradient: Tensor) -> Tensor:
        if self.channels != "each":
            return super().ascent(gradient)
        return super().ascent(gradient.flatten(0, 1)[:, None]).view(gradient.shape)

    def around(self, images: Tensor, indices: Tensor) -> Ball:
        ball = copy(self)
        ball._channel_count = images.shape[1]
        return ball

    def subset(self, noise: Noise) -> Ball:
        if self.channels != "random":
            return self
        return self._allow(lp_vertex(noise.uniform(self._channel_count), 1))


class NuclearBall(SchattenBall):
    """The ball of the nuclear (trace) norm: the sum of the singular values."""

    def __init__(self, channels: str = "each") -> None:
        super().__init__(1, channels)
