"""A frozen copy of a model that is quick to differentiate: batch norm folded, channels last, perhaps bfloat16.

The copy is made by watching one pass, not by tracing, so control flow is no obstacle. Its caller checks the outputs.
"""

from copy import deepcopy
from itertools import chain, pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.graph import disable_saved_tensors_hooks

from tracenorm.runtime.devices import guessed_width
from tracenorm.runtime.optimize.convolutions import Frozen, quicker
from tracenorm.runtime.optimize.rewrites import Rewrites
from tracenorm.runtime.optimize.watch import Norm, has_hooks, watch


class _Head(nn.Module):
    """The last linear layer stays in float32: bfloat16 logits are too coarse to compare."""

    def __init__(self, linear: nn.Module) -> None:
        super().__init__()
        self.linear = linear

    def forward(self, features: Tensor) -> Tensor:
        with torch.autocast(features.device.type, enabled=False):
            return self.linear(features.float())


class _Converted:
    """A layer's weights in their fast form. They are refreshed in place, since CUDA graphs hold their addresses."""

    def __init__(self, layer: nn.Conv2d | nn.Linear, norm: Norm | None, bfloat16: bool) -> None:
        self.layer, self._weight, self._bias = layer, layer.weight, layer.bias
        self._norm = None if norm is None else norm.detached()
        dtype = torch.bfloat16 if bfloat16 else layer.weight.dtype
        if norm is not None:
            norm.neutralise()
        self._is_shared = isinstance(layer, nn.Linear) and not bfloat16
        if not self._is_shared:
            layout = torch.channels_last if layer.weight.ndim == 4 else torch.preserve_format
            layer.weight = nn.Parameter(torch.empty_like(layer.weight, dtype=dtype, memory_format=layout), False)
            if norm is not None or layer.bias is not None:
                layer.bias = nn.Parameter(layer.weight.new_empty(len(layer.weight)), False)
        self.refresh()

    @torch.no_grad()
    def refresh(self) -> None:
        if self._is_shared:
            return
        weight, bias = (self._weight, self._bias) if self._norm is None else self._norm.folded(self._weight, self._bias)
        self.layer.weight.copy_(weight)
        if self.layer.bias is not None and bias is not None:
            self.layer.bias.copy_(bias)


class FastCopy:
    """Call it as the model, which must be in eval mode. `widest` counts the values in its widest activation."""

    def __init__(self, model: nn.Module, images: Tensor, bfloat16: bool) -> None:
        self._bfloat16 = bfloat16
        # The copy shares the model's memory until a tensor is replaced, and never writes to that memory.
        aliases = {source: _alias(source) for source in chain(model.parameters(), model.buffers())}
        self._places = [(source, alias.data) for source, alias in aliases.items()]
        self._copy = nn.Sequential(deepcopy(model, {id(source): alias for source, alias in aliases.items()}))
        folds, head, widest = watch(self._copy, images[:1])
        self.widest = widest or guessed_width(model, images)
        self._layers = [
            _Converted(layer, folds.get(layer), bfloat16)
            for layer in self._copy.modules()
            if isinstance(layer, nn.Conv2d | nn.Linear) and type(layer) in (nn.Conv2d, nn.Linear) and layer is not head
        ]
        self._stand_ins = self._swap_layers(head)
        self._rewrites = Rewrites([norm.mean for norm in folds.values()])

    def __call__(self, images: Tensor) -> Any:
        with (
            # A checkpointed block would be recomputed without the rewrites. The search then takes the model itself.
            disable_saved_tensors_hooks("A fast copy cannot be checkpointed."),
            self._rewrites,
            torch.autocast(images.device.type, torch.bfloat16, self._bfloat16, cache_enabled=False),
        ):
            return self._copy(images)

    def refresh(self) -> bool:
        """Take the model's present weights, much quicker than a new copy. False if they have moved in memory."""
        if any(source.data_ptr() != place.data_ptr() for source, place in self._places):
            return False
        for layer in self._layers:
            layer.refresh()
        for stand_in in self._stand_ins:
            stand_in.refresh()
        return True

    def _swap_layers(self, head: nn.Module | None) -> list[Frozen]:
        convolutions = (each.layer for each in self._layers if isinstance(each.layer, nn.Conv2d))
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
