"""Automatic BPDA: carry the gradient over preprocessing that blocks it, such as rounding or JPEG."""

from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

from torch import Tensor, nn

from tracenorm.attacks.wrappers import Layer, with_gradient_of


def bridges(model: nn.Module, images: Tensor) -> Iterator[Layer]:
    """For each submodule that receives something image-shaped, in call order: the model, differentiated from there."""
    receivers: dict[nn.Module, None] = {}

    def note(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        if inputs and isinstance(inputs[0], Tensor) and inputs[0].shape == images.shape:
            receivers[module] = None

    with ExitStack() as hooks:
        for module in model.modules():
            if not hasattr(module, "_c"):  # TorchScript modules take no hooks.
                hooks.enter_context(module.register_forward_pre_hook(note))
        model(images.clone())
    return (_bridged(model, receiver) for receiver in receivers)


def _bridged(model: nn.Module, receiver: nn.Module) -> Layer:
    def forward(images: Tensor) -> Tensor:
        def connect(_: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return with_gradient_of(inputs[0], images.to(inputs[0].dtype)), *inputs[1:]

        with receiver.register_forward_pre_hook(connect):
            return model(images.detach())

    return forward
