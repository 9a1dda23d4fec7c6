"""Weight averaging, for any defence."""

from copy import copy, deepcopy
from typing import Any

import torch
from pytorch_lightning import LightningModule, Trainer
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor, nn

from tracenorm.errors import InputError


def moving_average(decay: float, device: torch.device | None = None) -> WeightAveraging:
    """A callback that validates and saves an exponential moving average of the weights and buffers.

    After n steps the decay is at most (1 + n) / (10 + n), or the initial weights would dominate a short run.
    """
    if not isinstance(decay, float) or not 0 < decay < 1:
        raise InputError(f"averaging={decay} is not a decay between 0 and 1; give one such as 0.999, or null.")

    def update(averages: list[Tensor], currents: list[Tensor], count: Tensor) -> None:
        if averages[0].is_floating_point():
            torch._foreach_lerp_(averages, currents, 1 - min(decay, (1 + int(count)) / (10 + int(count))))
        else:
            torch._foreach_copy_(averages, currents)

    return _Averaging(device, multi_avg_fn=update)


class _Averaging(WeightAveraging):
    """The average needs copies of the weights alone. A deep copy would fail on a model's lock or open file."""

    state_key = "WeightAveraging"  # under which checkpoints hold its state

    def setup(self, trainer: Trainer, pl_module: LightningModule, stage: str) -> None:
        original = copy(pl_module)
        vars(original)["__deepcopy__"] = lambda memo: _with_own_weights(pl_module, memo)
        super().setup(trainer, original, stage)


def _with_own_weights(module: nn.Module, memo: dict[int, Any]) -> nn.Module:
    """A twin with copies of the parameters and buffers, which shares every other attribute."""
    if isinstance(module, torch.jit.ScriptModule):  # It keeps its weights outside Python.
        return deepcopy(module, memo)
    twin = copy(module)
    twin._parameters, twin._buffers = deepcopy((module._parameters, module._buffers), memo)
    twin._modules = {
        name: None if child is None else _with_own_weights(child, memo) for name, child in module._modules.items()
    }
    return twin
