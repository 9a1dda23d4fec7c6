"""A frozen copy of a model that is quick to differentiate: batch norm folded, channels last, perhaps bfloat16.

The copy is made by watching one pass, not by tracing, so control flow is no obstacle. Its caller checks the outputs.
"""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_weights
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from tracenorm.attacks.stem import Stem, is_stem


def native_bfloat16(device: torch.device | str) -> bool:
    """Whether the hardware multiplies bfloat16 itself; emulation is slower than float32."""
    device = torch.device(device)
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


class ViewAsReshape(TorchFunctionMode):
    """Many models flatten with `view`, which refuses channels-last tensors."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is Tensor.view and not args[0].is_contiguous() and not isinstance(args[-1], torch.dtype):
            func = Tensor.reshape
        return func(*args, **(kwargs or {}))


class _Readers(TorchFunctionMode):
    """Notes each tensor that another is computed from. A shortcut may read a convolution before its batch norm."""

    def __init__(self) -> None:
        super().__init__()
        self._read: list[Tensor] = []  # Held, so that no id is used twice.

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if func is Tensor.__setitem__ or any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            self._read += [leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor)]
        return result

    def count(self, tensor: Tensor) -> int:
        return sum(each is tensor for each in self._read)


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
    pairs, head, widest = _watch(copy, images[:1])
    swaps: dict[nn.Module, nn.Module] = {}
    for conv, norm in pairs:
        assert norm.running_mean is not None and norm.running_var is not None
        conv.weight, conv.bias = fuse_conv_bn_weights(
            conv.weight, conv.bias, norm.running_mean, norm.running_var, norm.eps, norm.weight, norm.bias
        )
        swaps[norm] = nn.Identity()
    for layer in copy.modules():
        if layer is head:
            swaps[layer] = _Head(layer)
        elif type(layer) in (nn.Conv2d, nn.Linear):
            for weight in layer.parameters():
                layout = torch.channels_last if weight.ndim == 4 else torch.preserve_format
                weight.data = weight.to(torch.bfloat16 if bfloat16 else weight.dtype, memory_format=layout)
            if isinstance(layer, nn.Conv2d) and is_stem(layer):
                swaps[layer] = Stem(layer)
    for parent in list(copy.modules()):
        parent._modules.update({name: swaps[child] for name, child in parent._modules.items() if child in swaps})

    def forward(images: Tensor) -> Tensor:
        with ViewAsReshape(), torch.autocast(images.device.type, torch.bfloat16, bfloat16, cache_enabled=False):
            return copy(images)

    return forward, widest


def _watch(model: nn.Module, images: Tensor) -> tuple[list[tuple[nn.Conv2d, nn.BatchNorm2d]], nn.Module | None, int]:
    """The convolutions that feed a batch norm and nothing else, the last linear layer, and the widest output."""
    calls: list[tuple[Any, Tensor, Tensor]] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if type(layer) in (nn.Conv2d, nn.BatchNorm2d, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(lambda m, i, output: calls.append((m, i[0], output))))
        with _Readers() as readers:
            model(images.clone())
    uses = Counter(layer for layer, _, _ in calls)
    makers = {id(output): layer for layer, _, output in calls if type(layer) is nn.Conv2d and uses[layer] == 1}
    pairs = [
        (makers[id(inputs)], layer)
        for layer, inputs, _ in calls
        if type(layer) is nn.BatchNorm2d and layer.track_running_stats and uses[layer] == 1
        if id(inputs) in makers and readers.count(inputs) == 1
    ]
    head = calls[-1][0] if calls and type(calls[-1][0]) is nn.Linear else None
    return pairs, head, max((output.numel() for _, _, output in calls), default=0)
