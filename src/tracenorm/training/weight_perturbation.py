"""Adversarial weight perturbation (Wu, Xia and Wang 2020), which flattens the robust loss and so curbs overfitting."""

from collections.abc import Callable, Mapping

import torch
from torch import Tensor, nn

from tracenorm.geometry.ball import ratio


def worst_weights(model: nn.Module, loss: Callable[[Mapping[str, Tensor]], Tensor], size: float) -> dict[str, Tensor]:
    """w + size ||w|| g / ||g|| for each layer's weights w, where g is the gradient of the `loss` at given tensors.

    The model is left as it is, and a gradient for the new weights reaches its own.
    """
    weights = {name: w for name, w in model.named_parameters() if w.requires_grad and w.ndim > 1}
    if not weights:
        return {}
    # Spare buffers take this pass's batch statistics.
    trial = {name: buffer.clone() for name, buffer in model.named_buffers()}
    trial |= {name: weight.detach().requires_grad_() for name, weight in weights.items()}
    gradients = torch.autograd.grad(loss(trial), [trial[name] for name in weights], materialize_grads=True)
    return {
        name: weight + size * weight.detach().norm() * ratio(gradient, gradient.norm())
        for (name, weight), gradient in zip(weights.items(), gradients, strict=True)
    }
