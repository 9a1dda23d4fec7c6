"""A frozen copy of a model that is quick to differentiate: batch norm folded, channels last, perhaps bfloat16.

The copy is made by watching one pass, not by tracing, so control flow is no obstacle. Its caller checks the outputs.
"""

from collections.abc import Callable
from copy import deepcopy
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.nn.utils.fusion import fuse_conv_bn_weights

from tracenorm.attacks.convolutions import quicker
from tracenorm.attacks.network import guessed_width
from tracenorm.attacks.rewrites import Rewrites
from tracenorm.attacks.watch import has_hooks, watch


def native_bfloat16(device: torch.device | str) -> bool:
    """Whether the hardware multiplies bfloat16 itself; emulation is slower than float32."""
    device = torch.device(device)
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class _Head(nn.Module):
    """The last linear layer stays in float32: bfloat16 logits are too coarse to compare."""

    def __init__(self, linear: nn.Module) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.linear(features.float())


def fast_copy(model: nn.Module, images: Tensor, bfloat16: bool) -> tuple[Callable[[Tensor], Tensor], int]:
    """The copy's forward function, and the values in its widest activation. The model must be in eval mode."""
    # The copy shares the weights' memory until a layer is replaced, and no layer is changed in place.
    shared = {id(w): nn.Parameter(w.clone() if w.is_inference() else w.detach(), False) for w in model.parameters()}
    copy = nn.Sequential(deepcopy(model, shared))
    folds, head, widest = watch(copy, images[:1])
    for conv, norm in folds.items():
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.mean, norm.variance, norm.eps, norm.weight, norm.bias
        )
        norm.neutralise()
    swaps: dict[nn.Module, nn.Module] = {}
    for layer in copy.modules():
        if layer is head:
            swaps[layer] = _Head(layer)
        elif type(layer) in (nn.Conv2d, nn.Linear):
            for weight in layer.parameters():
                layout = torch.channels_last if weight.ndim == 4 else torch.preserve_format
                weight.data = weight.to(torch.bfloat16 if bfloat16 else weight.dtype, memory_format=layout)
            if isinstance(layer, nn.Conv2d) and (stand_in := quicker(layer)):
                swaps[layer] = stand_in
        elif type(layer) is nn.Sequential:
            _pool_first(layer)
    for parent in list(copy.modules()):
        parent._modules.update({name: swaps[child] for name, child in parent._modules.items() if child in swaps})
    rewrites = Rewrites([norm.mean for norm in folds.values()])

    def forward(images: Tensor) -> Tensor:
        with (
            # A checkpointed block would be recomputed without the rewrites. The search then takes the model itself.
            disable_saved_tensors_hooks("A fast copy cannot be checkpointed."),
            rewrites,
            torch.autocast(images.device.type, torch.bfloat16, bfloat16, cache_enabled=False),
        ):
            return copy(images)

    return forward, widest or guessed_width(model, images)


def _pool_first(layers: nn.Sequential) -> None:
    """ReLU and max pooling commute, and after the pooling ReLU has a quarter of the work."""
    for place, (first, second) in enumerate(pairwise(list(layers))):
        if type(first) is nn.ReLU and type(second) is nn.MaxPool2d and not any(map(has_hooks, (first, second))):
            layers[place], layers[place + 1] = second, nn.ReLU()
