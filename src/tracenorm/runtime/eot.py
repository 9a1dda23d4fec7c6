"""Expectation over transformation (Athalye et al. 2018), as a layer that users put around their own."""

import torch
from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.runtime.bpda import Layer, with_gradient_of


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
