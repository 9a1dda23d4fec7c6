"""Double precision on any device."""

import torch
from torch import Tensor


def precise(values: Tensor) -> Tensor:
    """The values in float64. Apple's device has none, so there they move to the CPU."""
    return values.to(precise_device(values.device)).double()


def precise_device(device: torch.device) -> torch.device:
    return torch.device("cpu") if device.type == "mps" else device


def returned(values: Tensor, device: torch.device) -> Tensor:
    """The results of precise work, back on their device at the best precision that it has."""
    return values if values.device == device else values.float().to(device)
