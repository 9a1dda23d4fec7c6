"""Singular values and vectors of many small (..., m, n) matrices, from the smaller Gram matrix.

Batched SVDs are slow on every device; matrix products and symmetric eigenproblems are not.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from tracenorm.geometry.ball import ratio
from tracenorm.geometry.precision import precise, precise_device, returned

MOST_MATRICES = 2**14
"""In one call of the eigensolver; cuSOLVER fails on about twice as many."""


def _wide(matrices: Tensor) -> tuple[Tensor, bool]:
    tall = matrices.shape[-2] > matrices.shape[-1]
    return (matrices.mT if tall else matrices), tall


def singular_values(matrices: Tensor) -> Tensor:
    """Ascending, from float64: a float32 Gram matrix would turn each zero into 0.03% of the largest value."""
    wide = precise(_wide(matrices)[0]).nan_to_num()
    values = wide.new_zeros(wide.shape[:-1])
    # Group perturbations leave most of their many matrices zero, which is worth a look on a CPU.
    used = wide.flatten(-2).any(-1) if matrices.is_cpu and wide.ndim > 3 and wide.shape[1] > 4 else ...
    gram = wide[used] @ wide[used].mT
    squares = torch.cat([torch.linalg.eigvalsh(piece) for piece in _pieces(gram)]).view(gram.shape[:-1])
    values[used] = squares.masked_fill(squares < 1e-15 * squares[..., -1:], 0).sqrt()
    return returned(values, matrices.device)


def filter_singular_values(matrices: Tensor, keep: Callable[[Tensor], Tensor], in_float64: bool = False) -> Tensor:
    """U diag(sigma * keep(sigma)) V^T, where `keep` sees the singular values in ascending order."""
    device = matrices.device
    with torch.autocast(device.type, enabled=False):
        wide, tall = _wide(matrices.to(torch.promote_types(matrices.dtype, torch.float32)).nan_to_num(0, 0, 0))
        # Apple's device has no eigensolver either.
        wide = precise(wide) if in_float64 else wide.to(precise_device(device))
        try:
            squares, vectors = _eigh(wide @ wide.mT)
        except torch.linalg.LinAlgError:  # Single precision sometimes fails to converge on degenerate matrices.
            squares, vectors = (part.to(wide) for part in _eigh(wide.double() @ wide.double().mT))
        factors = keep(returned(squares.clamp(min=0).sqrt(), device)).to(vectors)
        filtered = (vectors * factors[..., None, :]) @ vectors.mT @ wide
    return (filtered.mT if tall else filtered).to(matrices.dtype).to(device)


def _pieces(gram: Tensor) -> tuple[Tensor, ...]:
    return gram.reshape(-1, *gram.shape[-2:]).split(MOST_MATRICES)


def _eigh(gram: Tensor) -> tuple[Tensor, Tensor]:
    squares, vectors = zip(*map(torch.linalg.eigh, _pieces(gram)), strict=True)
    return torch.cat(squares).view(gram.shape[:-1]), torch.cat(vectors).view(gram.shape)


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
