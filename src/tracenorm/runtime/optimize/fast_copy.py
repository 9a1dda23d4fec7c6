"""A frozen copy of a model that is quick to differentiate: batch norm folded, channels last, perhaps bfloat16.

The copy is made by watching one pass, not by tracing, so control flow is no obstacle. Its caller checks the outputs.
"""

from copy import deepcopy
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks
from torch.nn.utils.fusion import fuse_conv_bn_weights

from tracenorm.runtime.devices import guessed_width
from tracenorm.runtime.optimize.convolutions import Frozen, quicker
from tracenorm.runtime.optimize.rewrites import Rewrites
from tracenorm.runtime.optimize.watch import has_hooks, watch


class _Head(nn.Module):
    """The last linear layer stays in float32: bfloat16 logits are too coarse to compare."""

    def __init__(self, linear: nn.Module) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.linear(features.float())


class FastCopy:
    """Call it as the model, which must be in eval mode. `widest` counts the values in its widest activation."""

    def __init__(self, model: nn.Module, images: Tensor, bfloat16: bool) -> None:
        self._bfloat16 = bfloat16
        # The copy shares the model's memory until a tensor is replaced, and no tensor is changed in place.
        self._pairs = [(source, _alias(source)) for source in chain(model.parameters(), model.buffers())]
        self._copy = nn.Sequential(deepcopy(model, {id(source): alias for source, alias in self._pairs}))
        self._folds, head, widest = watch(self._copy, images[:1])
        self.widest = widest or guessed_width(model, images)
        self._unfolded = {conv: (conv.weight, conv.bias) for conv in self._folds}
        self._layers = [
            layer for layer in self._copy.modules() if type(layer) in (nn.Conv2d, nn.Linear) and layer is not head
        ]
        self._fold_and_convert()
        self._stand_ins = self._swap_layers(head)
        self._rewrites = Rewrites([norm.mean for norm in self._folds.values()])

    def __call__(self, images: Tensor) -> Any:
        with (
            # A checkpointed block would be recomputed without the rewrites. The search then takes the model itself.
            disable_saved_tensors_hooks("A fast copy cannot be checkpointed."),
            self._rewrites,
            torch.autocast(images.device.type, torch.bfloat16, self._bfloat16, cache_enabled=False),
        ):
            return self._copy(images)

    @torch.no_grad()
    def refresh(self) -> None:
        """Take the model's present weights, which is much quicker than a new copy."""
        for source, alias in self._pairs:
            alias.data = source.data
        self._fold_and_convert()
        for stand_in in self._stand_ins:
            stand_in.refresh()

    def _fold_and_convert(self) -> None:
        for conv, norm in self._folds.items():
            conv.weight, conv.bias = fuse_conv_bn_weights(
                *self._unfolded[conv], norm.mean, norm.variance, norm.eps, norm.weight, norm.bias
            )
            norm.neutralise()
        for weight in chain.from_iterable(layer.parameters() for layer in self._layers):
            layout = torch.channels_last if weight.ndim == 4 else torch.preserve_format
            weight.data = weight.to(torch.bfloat16 if self._bfloat16 else weight.dtype, memory_format=layout)

    def _swap_layers(self, head: nn.Module | None) -> list[Frozen]:
        convolutions = (layer for layer in self._layers if isinstance(layer, nn.Conv2d))
        stand_ins = {conv: stand_in for conv in convolutions if (stand_in := quicker(conv))}
        swaps: dict[Any, nn.Module] = {**stand_ins, **({} if head is None else {head: _Head(head)})}
        for parent in list(self._copy.modules()):
            if type(parent) is nn.Sequential:
                _pool_first(parent)
            for name, child in list(parent._modules.items()):
                if child in swaps:
                    parent._modules[name] = swaps[child]
        return list(stand_ins.values())


def _alias(source: Tensor) -> Tensor:
    data = source.clone() if source.is_inference() else source.detach()
    return nn.Parameter(data, requires_grad=False) if isinstance(source, nn.Parameter) else data


def _pool_first(layers: nn.Sequential) -> None:
    """ReLU and max pooling commute, and after the pooling ReLU has a quarter of the work."""
    for place, (first, second) in enumerate(pairwise(list(layers))):
        if type(first) is nn.ReLU and type(second) is nn.MaxPool2d and not any(map(has_hooks, (first, second))):
            layers[place], layers[place + 1] = second, nn.ReLU()
