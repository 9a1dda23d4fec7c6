"""Singular values and vectors of many small (..., m, n) matrices, from the smaller Gram matrix.

Batched SVDs are slow on every device; matrix products and symmetric eigenproblems are not.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from tracenorm.geometry.ball import ratio


def _wide(matrices: Tensor) -> tuple[Tensor, bool]:
    tall = matrices.shape[-2] > matrices.shape[-1]
    return (matrices.mT if tall else matrices), tall


def singular_values(matrices: Tensor) -> Tensor:
    """Ascending, in float64: a float32 Gram matrix would turn each zero into 0.03% of the largest value."""
    wide = _wide(matrices)[0].double()
    values = wide.new_zeros(wide.shape[:-1])
    # Group perturbations leave most of their matrices zero.
    used = wide.flatten(-2).any(-1)
    wide = wide[used].nan_to_num()
    squares = torch.linalg.eigvalsh(wide @ wide.mT)
    values[used] = squares.masked_fill(squares < 1e-15 * squares[..., -1:], 0).sqrt()
    return values


def filter_singular_values(matrices: Tensor, keep: Callable[[Tensor], Tensor]) -> Tensor:
    """U diag(sigma * keep(sigma)) V^T, where `keep` sees the singular values in ascending order."""
    with torch.autocast(matrices.device.type, enabled=False):
        wide, tall = _wide(matrices.to(torch.promote_types(matrices.dtype, torch.float32)).nan_to_num(0, 0, 0))
        gram = wide @ wide.mT
        try:
            squares, vectors = torch.linalg.eigh(gram)
        except torch.linalg.LinAlgError:  # Single precision sometimes fails to converge on degenerate matrices.
            squares, vectors = (part.to(gram) for part in torch.linalg.eigh(wide.double() @ wide.double().mT))
        factors = keep(squares.clamp(min=0).sqrt()).to(vectors)
        filtered = (vectors * factors[..., None, :]) @ vectors.mT @ wide
    return (filtered.mT if tall else filtered).to(matrices.dtype)


def top_singular_pair(matrices: Tensor) -> tuple[Tensor, Tensor]:
    """The largest singular value (...,) and u1 v1^T (..., m, n), by raising the Gram matrix to a high power."""
    flat = matrices.flatten(0, -3)
    # On a CPU the squarings run several times faster while a piece stays in the cache.
    piece = max(8, 2**18 // flat.shape[1:].numel()) if flat.is_cpu else max(1, len(flat))
    values, outer = zip(*map(_top_pair, flat.split(piece)), strict=True)
    return torch.cat(values).view(matrices.shape[:-2]), torch.cat(outer).view(matrices.shape)


def _top_pair(matrices: Tensor) -> tuple[Tensor, Tensor]:
    scale = matrices.abs().amax((1, 2), keepdim=True)
    wide, tall = _wide(ratio(matrices, scale))
    power = wide @ wide.mT
    # Either way the power is 512 or more. Large matrices get there by cheaper products with a vector.
    rounds, products = (3, 1) if power.shape[-1] <= 64 else (2, 7)
    for _ in range(rounds):
        power = _unit(power)
        for _ in range(3):
            power = power @ power
    power = _unit(power)
    # The row with the largest diagonal entry cannot be orthogonal to the top singular vector.
    longest = power.diagonal(dim1=1, dim2=2).argmax(1)
    left = power[torch.arange(len(power), device=power.device), longest][:, None]
    for _ in range(products):
        left = left @ power
    left = _unit(left)
    right = left @ wide
    value = torch.linalg.vector_norm(right, dim=(1, 2), keepdim=True)
    right = ratio(right, value)
    return (value * scale).flatten(), right.mT * left if tall else left.mT * right


def _unit(matrices: Tensor) -> Tensor:
    return ratio(matrices, torch.linalg.vector_norm(matrices, dim=(1, 2), keepdim=True))
