"""Lp balls. The vector functions work on the last axis, so that they serve singular values and groups too."""

from dataclasses import dataclass
from math import inf

import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.geometry.ball import Ball, per_image, ratio
from tracenorm.geometry.noise import Noise

PROJECTABLE = (1, 2, inf)
L1_BISECTIONS = 7


def exponent(name: str, value: float | str) -> float:
    """Read an exponent from 1 to infinity, which YAML gives as the text "inf"."""
    try:
        if float(value) >= 1:
            return float(value)
    except (TypeError, ValueError):
        pass
    raise InputError(f"{name}={value} does not give a norm; use a number of at least 1, or inf.")


def dual(p: float) -> float:
    return inf if p == 1 else 1 if p == inf else p / (p - 1)


def lp_norm(vectors: Tensor, p: float) -> Tensor:
    sizes = vectors.abs()
    if p == 1:
        return sizes.sum(-1)
    largest = sizes.amax(-1)
    if p == inf:
        return largest
    # Scaled first, so that powers neither overflow nor vanish.
    return largest * torch.linalg.vector_norm(ratio(sizes, largest[..., None]), p, dim=-1)


def lp_vertex(vectors: Tensor, p: float) -> Tensor:
    """The maximiser of <vectors, s> over the unit Lp ball. For p = 1, the first of tied entries takes all."""
    if p == inf:
        return vectors.sign()
    if p == 2:  # Scaled first, so that squares neither overflow nor vanish.
        scaled = ratio(vectors, vectors.abs().amax(-1, keepdim=True))
        return ratio(scaled, torch.linalg.vector_norm(scaled, dim=-1, keepdim=True))
    sizes = vectors.abs()
    if p == 1:
        return torch.zeros_like(vectors).scatter_(-1, sizes.argmax(-1, keepdim=True), 1) * vectors.sign()
    powers = ratio(sizes, sizes.amax(-1, keepdim=True)) ** (dual(p) - 1)
    return ratio(powers, torch.linalg.vector_norm(powers, p, dim=-1, keepdim=True)).copysign(vectors)


def lp_project(vectors: Tensor, p: float, radius: float | Tensor, weights: Tensor | None = None) -> Tensor:
    """The nearest point with ||v||_p <= radius, for p in PROJECTABLE. `weights` turn p = 1 into sum w |v|."""
    if p == inf:
        return vectors.clamp(-radius, radius)  # type: ignore[arg-type]
    if p == 2:
        lengths = torch.linalg.vector_norm(vectors, dim=-1, keepdim=True)
        return vectors * torch.where(lengths > radius, radius / lengths, 1)
    sizes = vectors.abs()
    weights = torch.ones_like(sizes) if weights is None else weights.expand_as(sizes)
    order = (sizes / weights).argsort(-1, descending=True)
    # Each prefix of the sorted entries proposes a threshold, and the right one is the largest.
    mass, count = (weights * sizes).gather(-1, order).cumsum(-1), weights.square().gather(-1, order).cumsum(-1)
    threshold = ((mass - radius) / count).amax(-1, keepdim=True).clamp(min=0)
    return (sizes - threshold * weights).clamp(min=0).copysign(vectors)


def _l1_sizes(sizes: Tensor, room: Tensor, radii: Tensor) -> Tensor:
    """clamp(sizes - threshold, 0, room), with the threshold at which they sum to the radius (Croce and Hein 2021)."""

    def kept(threshold: Tensor) -> Tensor:
        return torch.minimum((sizes - threshold).clamp_(min=0), room)

    low, stride = torch.zeros_like(radii), sizes.amax(1, keepdim=True)
    for _ in range(L1_BISECTIONS):
        stride = stride / 2
        low = low.addcmul(stride, kept(low + stride).sum(1, keepdim=True) > radii)
    # Between these two the sum is all but linear.
    more, less = kept(low), kept(low + stride)
    above, below = more.sum(1, keepdim=True), less.sum(1, keepdim=True)
    return more.lerp_(less, ratio(above - radii, above - below).clamp_(0, 1))


@dataclass(frozen=True)
class LpBall(Ball):
    """||delta||_p <= 1 over all pixels and channels. For p = 1, 2 and inf, samples are uniform in the ball."""

    p: float = 2

    def __post_init__(self) -> None:
        object.__setattr__(self, "p", exponent("p", self.p))

    @property
    def name(self) -> str:
        return f"l{self.p:g}"

    @property
    def has_projection(self) -> bool:
        return self.p in PROJECTABLE

    def norm(self, delta: Tensor) -> Tensor:
        return lp_norm(delta.flatten(1), self.p)

    def oracle(self, direction: Tensor) -> Tensor:
        if self.p != 1:
            return lp_vertex(direction.flatten(1), self.p).view(direction.shape)
        sizes = direction.abs()
        tied = sizes == sizes.amax((1, 2, 3), keepdim=True)
        return direction.sign() * tied / tied.sum((1, 2, 3), keepdim=True)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        if not self.has_projection:
            return super().project(delta, eps)
        return lp_project(delta.flatten(1), self.p, eps).view(delta.shape)

    def shrink(self, delta: Tensor, eps: float) -> Tensor:
        return self.project(delta, eps) if self.has_projection else super().shrink(delta, eps)

    def nearest(self, delta: Tensor, radii: Tensor, clean: Tensor) -> Tensor:
        clipped = delta.clamp(-clean, 1 - clean)
        if self.p == 1:
            kept = _l1_sizes(delta.abs().flatten(1), clipped.abs().flatten(1), radii[:, None])
            return kept.view(delta.shape).copysign_(delta)
        return lp_project(clipped.flatten(1), self.p, radii[:, None]).view(delta.shape)

    def safe_radius(self, eps: float, rounding: float) -> float:
        return max(0, eps - rounding / 2) if self.p == inf else eps * (1 - 16 * rounding)

    def ascent(self, gradient: Tensor) -> Tensor:
        return self.oracle(gradient) if self.p in (2, inf) else super().ascent(gradient)

    def sample(self, like: Tensor, noise: Noise) -> Tensor:
        shape = like.shape[1:]
        if self.p == inf:
            return noise.uniform(*shape).mul_(2).sub_(1).to(like)
        direction = (noise.uniform(*shape).log() * noise.signs(*shape) if self.p == 1 else noise.normal(*shape)).to(
            like
        )
        return direction * per_image(noise.uniform() ** (1 / shape.numel()) / self.norm(direction))
