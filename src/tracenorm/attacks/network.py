"""The gradient source: one way of running a model, on any number of images, in chunks of a few fixed sizes."""

from collections.abc import Callable
from dataclasses import dataclass
from math import ceil, prod
from typing import Any

import torch
from torch import Tensor, nn

from tracenorm.errors import InputError

Objective = Callable[[Tensor, slice], Tensor]
"""From a chunk's logits and its place in the batch to (n, K) values, each of which gets its own gradient."""


def chunk_size(images: Tensor, widest: int) -> int:
    """On a CPU, few enough that the `widest` activation stays in the cache; elsewhere, enough to fill the device."""
    pixels = images.shape[2:].numel()
    if not images.is_cpu:
        return max(16, min(1024, 2**22 // pixels))
    fitting = min(256, 5 * 2**19 // max(widest, pixels))
    return max(4, fitting - fitting % (16 if fitting > 32 else 4))


def guessed_width(model: nn.Module, images: Tensor) -> int:
    """Without a pass, from the first convolution; doubled, since a chunk of float32 has twice the bytes."""
    pixels = images.shape[2:].numel()
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return pixels * (40 if first is None else min(80, max(10, 2 * first.out_channels // prod(first.stride))))


@dataclass
class Network:
    forward: Callable[[Tensor], Any]
    dtype: torch.dtype
    chunk: int
    precision: str
    error: float = 0.0
    """How far its margins may lie from the true model's."""
    takes_log: bool = False

    def __post_init__(self) -> None:
        # Once glibc has freed a block this large, it keeps a pass's memory for the next and spares page faults.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")

    def logits(self, images: Tensor) -> Tensor:
        return self.run(images, None)[0]

    def run(self, images: Tensor, objective: Objective | None) -> tuple[Tensor, Tensor | None]:
        """(N, classes) logits in float32 or better, and the objective's (N, K, C, H, W) gradients."""
        while True:
            try:
                places = [slice(start, start + self.chunk) for start in range(0, len(images), self.chunk)]
                logits, gradients = zip(*(self._pass(images[at], at, objective) for at in places), strict=True)
                return _joined(logits), None if objective is None else _joined(gradients)
            except torch.OutOfMemoryError:
                if self.chunk == 1:
                    raise
                self.chunk //= 2

    def _pass(self, images: Tensor, place: slice, objective: Objective | None) -> tuple[Tensor, Any]:
        count = len(images)
        # Kernels are built anew for each batch size, which costs more than a few spare images.
        grain = max(1, min(self.chunk // 8, count // 2))
        grain = 1 << grain.bit_length() - 1
        spare = min(self.chunk, ceil(count / grain) * grain) - count
        leaf = images.detach().requires_grad_(objective is not None)
        with torch.set_grad_enabled(objective is not None):
            # Always a new tensor, since models may work on their input in place.
            outputs = self.forward(torch.cat([leaf, leaf.detach()[:spare]]).to(self.dtype))
            logits = self._read(outputs, count + spare)[:count]
            if objective is None:
                return logits, None
            values = objective(logits, place).sum(0)
            gradients = [
                torch.autograd.grad(value, leaf, retain_graph=column < len(values))[0]
                for column, value in enumerate(values, 1)
            ]
        return logits.detach(), gradients[0][:, None] if len(gradients) == 1 else torch.stack(gradients, 1)

    def _read(self, outputs: Any, count: int) -> Tensor:
        logits = getattr(outputs, "logits", outputs)
        if not isinstance(logits, Tensor) or logits.ndim != 2 or len(logits) != count or logits.shape[1] < 2:
            found = f"shape {tuple(logits.shape)}" if isinstance(logits, Tensor) else f"a {type(logits).__name__}"
            raise InputError(
                f"The model returned {found} for {count} images; return (N, classes) logits, classes >= 2."
            )
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        return logits.clamp(min=1e-37).log() if self.takes_log else logits


def _joined(parts: tuple[Tensor, ...]) -> Tensor:
    return parts[0] if len(parts) == 1 else torch.cat(parts)
