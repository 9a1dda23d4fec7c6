"""Trying a newly built network on a few images."""

import hashlib
from itertools import chain

import torch
from torch import Tensor, nn

from tracenorm.models.architectures.layers import Shape
from tracenorm.models.sources import explained
from tracenorm.runtime.adapter import Adapter
from tracenorm.runtime.isolation import evaluating, seeded, without_tf32

REPEATS = 4


def device_of(network: nn.Module) -> torch.device:
    """Where the factory put it. It stays there, because `to` would leave its plain tensors behind."""
    plain = (value for layer in network.modules() for value in vars(layer).values() if isinstance(value, Tensor))
    tensors = chain(network.parameters(), network.buffers(), plain)
    return next((tensor.device for tensor in tensors if not tensor.is_cpu), torch.device("cpu"))


def count_outputs(network: nn.Module, shape: Shape, keep_state: bool = True) -> int:
    """The number of classes that the network, in eval mode, scores for images of this shape."""
    device = device_of(network)
    with (
        explained(f"The model fails on images of shape {shape}", "check that the data suit it, or set data.size"),
        evaluating(network, device) if keep_state else torch.no_grad(),
        seeded(device),
    ):
        return Adapter().logits(network, torch.full((2, *shape), 0.5, device=device)).shape[1]


def behaviour(network: nn.Module, shape: Shape) -> str:
    """A digest of the logits on two fixed images. It is empty for a model that seeds do not make repeatable."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # Sums are rounded otherwise on each number of threads.
    try:
        summaries = {_summary(network, shape) for _ in range(REPEATS)}
    finally:
        torch.set_num_threads(threads)
    return hashlib.sha256(repr(summaries).encode()).hexdigest() if len(summaries) == 1 else ""


def _summary(network: nn.Module, shape: Shape) -> tuple[int, ...]:
    """The logits' size and two projections. Few and coarse numbers, so that another processor gives the same."""
    device, generator = device_of(network), torch.Generator().manual_seed(0)
    images = torch.rand(2, *shape, generator=generator).to(device)
    with evaluating(network, device), seeded(device), without_tf32():
        logits = Adapter().logits(network, images).cpu().double().nan_to_num(0, 0, 0)
    margins = (logits - logits.amax(1, keepdim=True)).flatten()
    # The median, because a masked class would swamp a norm.
    size = margins[margins != 0].abs().median().nan_to_num(1)
    directions = torch.randn(2, len(margins), generator=generator, dtype=torch.float64)
    projections = directions @ (margins / size).clamp(min=-100) / len(margins) ** 0.5
    return tuple(round(1000 * float(number)) for number in (size.log(), *projections))
