"""Channels-last weights and bfloat16, for the models that can take them."""

from collections.abc import Sequence

import torch
from torch import nn

from tracenorm.runtime import native_bfloat16
from tracenorm.runtime.isolation import evaluating, seeded


def speed_up(model: nn.Module, shape: Sequence[int], device: torch.device) -> str:
    """Move the model to `device` in its fastest layout for (C, H, W) images; return its fastest Trainer precision."""
    images = torch.full((2, *shape), 0.5, device=device)
    weights = [weight for weight in model.to(device).parameters() if weight.ndim == 4]
    fragile = device.type == "cpu" and any(map(_is_narrow_shortcut, model.modules()))
    for layout in (torch.channels_last, torch.contiguous_format)[fragile:]:
        for weight in weights:
            weight.data = weight.data.to(memory_format=layout)
        # Many models flatten with `view`, which refuses channels-last tensors.
        if _runs(model, images, bfloat16=False):
            break
    return "bf16-mixed" if native_bfloat16(device) and _runs(model, images, bfloat16=True) else "32-true"


def _is_narrow_shortcut(layer: nn.Module) -> bool:
    """In channels-last, oneDNN's gradient for such a layer's weights may be wrong, hang or crash."""
    return isinstance(layer, nn.Conv2d) and layer.kernel_size == (1, 1) != layer.stride and layer.in_channels < 16


def _runs(model: nn.Module, images: torch.Tensor, bfloat16: bool) -> bool:
    device = images.device
    try:
        with evaluating(model, device), seeded(device), torch.autocast(device.type, torch.bfloat16, bfloat16, False):
            model(images.clone())
    except (RuntimeError, TypeError):
        return False
    return True
