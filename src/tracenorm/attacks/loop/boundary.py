"""The decision boundary, as the minimal-norm attacks meet it in their first step and in their last."""

import torch
from torch import Tensor

from tracenorm.attacks.loop import losses
from tracenorm.attacks.loop.batch import Batch
from tracenorm.geometry.ball import per_image


def boundary_normals(batch: Batch, count: int) -> tuple[Tensor, Tensor, Tensor]:
    """At the clean images: the (N, K) likeliest other classes, what their margins lack, and the margins' gradients.

    Under a targeted threat there is one: that of the target over the class which leads it.
    """
    search, goals = batch.search, batch.goals
    sign, count = (-1, 1) if search.problem.targeted else (1, min(count, search.wrong_classes))
    classes = losses.without(search.clean_logits[batch.rows], goals).topk(count).indices

    def margins(logits: Tensor, place: slice = slice(None)) -> Tensor:
        return sign * (logits.gather(1, classes[place]) - logits.gather(1, goals[place, None]))

    reading = batch.read_objective(batch.region.clean, margins)
    return classes, margins(reading.logits).abs().to(reading.gradients), reading.gradients


def settle_on_boundary(batch: Batch, images: Tensor, confidence: float = 0) -> None:
    """Scale each perturbation in growing strides until the reference model's boundary is crossed, then bisect."""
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
