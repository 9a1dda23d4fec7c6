"""The last step of a minimal-norm attack: to just beyond the reference model's boundary, which a copy only nears."""

import torch
from torch import Tensor

from tracenorm.attacks.loop.batch import Batch
from tracenorm.geometry.ball import per_image


def settle_on_boundary(batch: Batch, images: Tensor, confidence: float = 0) -> None:
    """Scale each perturbation in growing strides until the boundary is crossed, then bisect."""
    if not len(batch.rows):
        return
    clean = batch.region.clean
    delta, scale = images - clean, clean.new_ones(len(clean))
    low, high, stride = torch.zeros_like(scale), torch.full_like(scale, torch.inf), 0.01
    for _ in range(8):
        won = batch.search.confirm(batch.rows, clean + per_image(scale) * delta, confidence)[1]
        low, high = torch.where(won, low, scale), torch.where(won, scale, high)
        outward = torch.where(won, (scale - stride).clamp(min=scale / 2), scale + stride)
        scale, stride = torch.where(high.isfinite() & (low > 0), (low + high) / 2, outward), 2 * stride
