"""BPDA and EOT (Athalye et al. 2018), as layers that users put around their own."""

from collections.abc import Callable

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


class EOT(nn.Module):
    """One draw of a random layer or model, with the gradient of the mean over `draws` draws.

    The output stays a single draw, because an average would be another, stronger defence.
    """

    def __init__(self, layer: Layer, draws: int = 8) -> None:
        super().__init__()
        if draws < 1:
            raise InputError(f"draws={draws} is too few; use 1 or more.")
        self.layer, self.draws = layer, draws

    def forward(self, inputs: Tensor) -> Tensor:
        first = self.layer(inputs)
        if not (torch.is_grad_enabled() and inputs.requires_grad):
            return first
        return with_gradient_of(first, sum((self.layer(inputs) for _ in range(self.draws - 1)), first) / self.draws)
