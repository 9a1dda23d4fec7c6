"""The nuclear norm and its projection from batched products alone, since a decomposition makes a GPU's host wait.

They serve the steps of a search, and are right to 1e-4 of a matrix's size. Float64 takes the exact way of `spectral`.
"""

import torch
from torch import Tensor

from tracenorm.geometry.ball import ratio

HEADROOM = 1.01
"""Rounding, above all TF32's, lifts a singular value past 1, where a cubic without headroom would flip its sign."""


def cubics(low: float, error: float, high: float = 1) -> list[tuple[float, float]]:
    """The fewest cubics a x + b x^3 that, one after another, take all of [low, high] to within `error` of 1."""
    if low > 1 - error:
        return []
    scale = (3 / (high**2 + high * low + low**2)) ** 0.5
    a, b = 1.5 * scale, -0.5 * scale**3
    return [(a, b), *cubics(a * low + b * low**3, error, high)]


_STEPS = [*cubics(1e-4, 1e-3, HEADROOM), (1.5, -0.5)]


def by_products(matrices: Tensor) -> bool:
    return not matrices.is_cpu and matrices.dtype == torch.float32


def nuclear_norms(matrices: Tensor) -> Tensor:
    return (_polar(matrices) * matrices).sum((-2, -1))


def project_nuclear(blocks: Tensor, radius: float, weights: Tensor, shared: bool) -> Tensor:
    """The nearest (N, G, m, n) blocks with w_g ||block_g||_* <= radius: each alone, or in sum if they are `shared`.

    Newton's method raises the threshold t of the singular values. The sign of U S U^T - t picks those above it.
    """
    if blocks.shape[2] > blocks.shape[3]:
        return project_nuclear(blocks.mT, radius, weights, shared).mT

    def weighted_trace(first: Tensor, second: Tensor) -> Tensor:
        traces = weights * (first * second).sum((2, 3), keepdim=True)
        return traces.sum(1, keepdim=True) if shared else traces

    factor, weights = _polar(blocks), weights[..., None, None]
    sizes = factor @ blocks.mT
    sizes = (sizes + sizes.mT) / 2
    above = identity = torch.eye(sizes.shape[2], device=sizes.device).expand_as(sizes)
    threshold, unit = blocks.new_zeros(()), weights * identity
    for _ in range(3 + (sizes.shape[2] * (sizes.shape[1] if shared else 1)).bit_length() // 2):
        threshold = threshold.maximum(ratio(weighted_trace(above, sizes) - radius, weighted_trace(above, unit)))
        excess = sizes - threshold * unit
        above = (identity + _polar(excess)) / 2
    projected = above @ excess @ factor * (radius / weighted_trace(above, excess).clamp(min=radius or 1))
    return projected.where(threshold > 0, blocks)


def _polar(matrices: Tensor) -> Tensor:
    """U V^T by the Newton-Schulz iteration. Of a symmetric matrix, that is its sign."""
    if matrices.shape[-2] > matrices.shape[-1]:
        return _polar(matrices.mT).mT
    factor = matrices.flatten(0, -3)
    factor = ratio(factor, torch.linalg.vector_norm(factor, dim=(1, 2), keepdim=True))
    for a, b in _STEPS:
        factor = torch.baddbmm(factor, factor @ factor.mT, factor, beta=a, alpha=b)
    return factor.view(matrices.shape)
