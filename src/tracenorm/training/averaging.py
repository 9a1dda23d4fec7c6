"""Weight averaging, for any defence."""

import torch
from pytorch_lightning.callbacks import WeightAveraging
from torch import Tensor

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

    return WeightAveraging(device, multi_avg_fn=update)
