"""BPDA (Athalye et al. 2018): the true forward pass, with another gradient for the layers that have no useful one."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import torch
from torch import Tensor, nn

from tracenorm.errors import InputError

Layer = Callable[[Tensor], Tensor]


def with_gradient_of(value: Tensor, path: Tensor) -> Tensor:
    """`value` in the forward pass, `path` in the backward pass."""
    return value.detach() + (path - path.detach())


class BPDA(nn.Module):
    """The layer's true output, with the gradient of `surrogate` (by default the identity)."""

    def __init__(self, layer: Layer, surrogate: Layer | None = None) -> None:
        super().__init__()
        self.layer, self.surrogate = layer, surrogate

    def forward(self, inputs: Tensor) -> Tensor:
        with torch.no_grad():
            outputs = self.layer(inputs.detach().clone())
        if not (torch.is_grad_enabled() and inputs.requires_grad):
            return outputs
        path = inputs if self.surrogate is None else self.surrogate(inputs)
        if path.shape != outputs.shape:
            shapes = f"{tuple(outputs.shape)}, not {tuple(path.shape)}"
            raise InputError(f"BPDA's layer returns the shape {shapes}; give a surrogate with the same output shape.")
        return with_gradient_of(outputs, path)


def skipping(layers: Sequence[nn.Module], forward: Layer) -> Layer:
    """The pass, with these layers handing their input on unchanged."""

    def skipped(images: Tensor) -> Tensor:
        with ExitStack() as patches:
            for layer in layers:
                vars(layer)["forward"] = nn.Identity()
                patches.callback(vars(layer).pop, "forward")
            return forward(images)

    return skipped


def automatic_bpda(model: nn.Module, images: Tensor) -> list[Layer]:
    """For each submodule that receives something image-shaped: the model, with all before it taken as the identity."""
    receivers: dict[nn.Module, None] = {}

    def note(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor) and inputs[0].shape == images.shape:
            receivers[module] = None

    with ExitStack() as hooks:
        for module in model.modules():
            if module is not model and not isinstance(module, torch.jit.ScriptModule):  # These take no hooks.
                hooks.enter_context(module.register_forward_pre_hook(note))
        model(images.clone())
    return [_differentiated_from(model, receiver) for receiver in receivers]


def _differentiated_from(model: nn.Module, receiver: nn.Module) -> Layer:
    def forward(images: Tensor) -> Tensor:
        def connect(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return with_gradient_of(inputs[0], images.to(inputs[0].dtype)), *inputs[1:]

        with receiver.register_forward_pre_hook(connect):
            return model(images.detach().clone())

    return forward
