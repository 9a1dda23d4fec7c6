"""ME-Net's matrix estimators. Each takes `observed` and `mask`, both (N, m, n), with zeros in the gaps."""

from collections.abc import Callable
from math import prod

import torch
from torch import Tensor

from tracenorm.geometry.products import cubics
from tracenorm.geometry.spectral import filter_singular_values, top_singular_pair

TOLERANCE, RELAXATION, MAX_ROUNDS = 2.5e-3, 1.7, 100
ROUNDS_PER_LOOK = 6
"""An accelerator idles while the host reads which matrices have settled, so it is asked only this often."""
LEAST_THRESHOLD = 1 / 24
"""`shrink` is accurate for thresholds down to this share of the Frobenius norm."""


def usvt(observed: Tensor, mask: Tensor) -> Tensor:
    """Keep the top floor(0.8 m) singular values and divide by the observed fraction."""
    rank = max(4 * observed.shape[1] // 5, 1)
    top = torch.arange(min(observed.shape[1:]), 0, -1, device=observed.device) <= rank
    return filter_singular_values(observed, lambda _: top / _observed_fraction(mask)[:, 0])


def soft_impute(observed: Tensor, mask: Tensor) -> Tensor:
    """Fill the gaps from `complete`, with a penalty of a fiftieth of the largest singular value."""
    largest = top_singular_pair(observed)[0][:, None, None]
    return complete(observed, mask, largest / 50).lerp(observed, mask)


def nuclear(observed: Tensor, mask: Tensor) -> Tensor:
    """Minimise ||X||_S1 + ||mask (X - observed)||_F^2. Observed entries change too."""
    return complete(observed, mask, torch.full_like(observed[:, :1, :1], 0.5))


ESTIMATORS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "usvt": usvt,
    "softimpute": soft_impute,
    "nuclear": nuclear,
}


def complete(observed: Tensor, mask: Tensor, penalty: Tensor) -> Tensor:
    """Minimise penalty ||X||_S1 + ||mask (X - observed)||_F^2 / 2, with `penalty` of shape (N, 1, 1).

    Relaxed Douglas-Rachford splitting takes about 10 rounds where shrinking and refilling takes 20 to 100.
    """
    if observed.shape[1] > observed.shape[2]:
        return complete(observed.mT, mask.mT, penalty).mT
    fraction = _observed_fraction(mask)
    size = _norm(observed) / fraction.sqrt()
    # Any threshold leads to the same minimum; this one balances the curvature on and off the mask.
    threshold = (penalty * size * (1 - fraction)).sqrt().maximum(penalty).maximum(1.2 * LEAST_THRESHOLD * size)
    threshold = threshold.clamp_min(1e-12)
    pull = mask * (threshold / (threshold + penalty))
    limit = TOLERANCE * size * (1 - fraction).clamp_min(0.01).sqrt()

    state = (observed.mean((1, 2), keepdim=True) / fraction).lerp(observed, mask)
    result, active = torch.empty_like(state), torch.arange(len(state), device=state.device)
    latest, moving = state, torch.ones_like(limit, dtype=torch.bool)
    for done in range(1, MAX_ROUNDS + 1):
        estimate = shrink(state, threshold)
        # A settled matrix keeps its estimate, so the result depends neither on its batch nor on when the host looks.
        latest = estimate if state.is_cpu else estimate.where(moving, latest)
        step = state.lerp(estimate, 2.0).lerp_(observed, pull).sub_(estimate)
        state.add_(step, alpha=RELAXATION)
        moving &= _norm(step) > limit
        if not state.is_cpu and done % ROUNDS_PER_LOOK:
            continue
        kept = moving.flatten().nonzero()[:, 0]
        if len(kept) < len(active):
            result[active] = latest
            active, moving, state, latest, observed, pull, threshold, limit = (
                each[kept] for each in (active, moving, state, latest, observed, pull, threshold, limit)
            )
        if not len(active):
            break
    result[active] = latest
    return result


def shrink(matrices: Tensor, threshold: Tensor) -> Tensor:
    """Lower every singular value by `threshold`, to no less than zero: max(I - threshold (Y Y^T)^(-1/2), 0) Y.

    Two Newton-Schulz iterations give the inverse root and the sign. They are batched products alone, which use
    every core or a whole GPU, where small eigendecompositions run one after another.
    """
    gram = matrices @ matrices.mT
    bound = _norm(gram).maximum(threshold.square())
    gram /= bound
    identity = torch.eye(gram.shape[1], dtype=gram.dtype, device=gram.device)
    (a, b), *later = _ROOT_STEPS
    inverse_root = factor = torch.add(a * identity, gram, alpha=b)
    for a, b in later:
        gram = factor @ gram @ factor
        factor = torch.add(a * identity, gram, alpha=b)
        inverse_root = inverse_root @ factor

    level = threshold / bound.sqrt()
    kept = identity - level * inverse_root
    # The inverse root is at most the product of the slopes, so this brings the eigenvalues into [-1, 1].
    sign = kept / (level * prod(a for a, _ in _ROOT_STEPS) - 1).clamp_min(1)
    for a, b in _SIGN_STEPS:
        sign = torch.baddbmm(sign, sign @ sign, sign, beta=a, alpha=b)
    return torch.baddbmm(kept, kept, sign, beta=0.5, alpha=0.5) @ matrices


_ROOT_STEPS, _SIGN_STEPS = cubics(LEAST_THRESHOLD, 1e-4), cubics(3e-3, 1e-5)


def _norm(matrices: Tensor) -> Tensor:
    return torch.linalg.matrix_norm(matrices, keepdim=True)


def _observed_fraction(mask: Tensor) -> Tensor:
    return mask.mean((1, 2), keepdim=True).clamp_min(1 / mask.shape[1:].numel())
