"""One way of running a model, on any number of images, in chunks of a few fixed sizes."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import torch
from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.runtime.adapter import Adapter, Model
from tracenorm.runtime.devices import launch_bound, padded_size
from tracenorm.runtime.isolation import without_tf32
from tracenorm.runtime.optimize.cuda_graphs import CudaGraphs
from tracenorm.runtime.optimize.soft_gradients import Softened, Widths
from tracenorm.runtime.snapshot import Snapshot

Objective = Callable[[Tensor, slice], Tensor]
"""From a chunk's logits and its place in the batch to (n, K) values, each of which gets its own gradient."""

# torch has no types of error for these. Any other error is a failure, and reaches the caller.
_NOT_DIFFERENTIABLE = re.compile(
    r"numpy\(\) on Tensor that requires grad|derivative for .* is not implemented|no autograd formula"
    r"|don't support automatic differentiation|implement either the backward or vjp|Inference tensors cannot be saved"
)
_REENTRANT = re.compile(r"use_reentrant=True|Checkpointing is not compatible with \.grad")


class NoGradientError(InputError):
    def __init__(self) -> None:
        super().__init__("The model gives no gradient for its input; wrap the layer that blocks it in tracenorm.BPDA.")


@dataclass
class Runner:
    forward: Model
    adapter: Adapter
    dtype: torch.dtype
    chunk: int
    precision: str
    state: Snapshot = field(default_factory=Snapshot)
    """What a pass changes in the model. It is put back after each one."""
    weights: Sequence[nn.Parameter] = ()
    exact: bool = True
    """Whether TF32 is turned off."""
    error: float = 0.0
    """How far its margins may lie from the reference model's, if that is more than rounding."""
    graphs: CudaGraphs | None = None
    _reentrant: bool = False

    def __post_init__(self) -> None:
        # Once glibc has freed a block this large, it keeps a pass's memory for the next and spares page faults.
        torch.empty(31 * 2**20, dtype=torch.uint8, device="cpu")

    def logits(self, images: Tensor) -> Tensor:
        """(N, classes), in float32 or better."""
        return self._in_chunks(images, None, None)[0]

    def unpadded_logits(self, images: Tensor) -> Tensor:
        """From one pass of exactly these images, for a caller who watches the layers."""
        try:
            return self.adapter.logits(self.forward, images.to(self.dtype, copy=True))
        finally:
            self.state.restore()

    def gradients(self, images: Tensor, objective: Objective, widths: Widths | None = None) -> tuple[Tensor, Tensor]:
        """The logits, and the objective's (N, K, C, H, W) gradients, which are soft if there are `widths`."""
        try:
            logits, gradients = self._in_chunks(images, objective, widths)
        except RuntimeError as error:
            if _NOT_DIFFERENTIABLE.search(str(error)):
                raise NoGradientError from error
            if self._reentrant or not _REENTRANT.search(str(error)):
                raise
            self._reentrant = True
            return self.gradients(images, objective, widths)
        return logits, gradients

    def _in_chunks(self, images: Tensor, objective: Objective | None, widths: Widths | None) -> list[Tensor]:
        while True:
            try:
                places = [slice(start, start + self.chunk) for start in range(0, len(images), self.chunk)]
                with without_tf32() if self.exact else nullcontext():
                    passes = [self._pass(images[place], place, objective, widths) for place in places]
                return [parts[0] if len(parts) == 1 else torch.cat(parts) for parts in zip(*passes, strict=True)]
            except RuntimeError as error:
                # Apple's device has no type of error for this.
                if self.chunk == 1 or not (isinstance(error, torch.OutOfMemoryError) or "out of memory" in str(error)):
                    raise
                self.chunk //= 2

    def _pass(
        self, images: Tensor, place: slice, objective: Objective | None, widths: Widths | None
    ) -> tuple[Tensor, ...]:
        count = len(images)
        size = padded_size(count, self.chunk, images.device, graphed=self.graphs is not None)
        leaf = images.detach().requires_grad_(objective is not None)
        try:
            with torch.set_grad_enabled(objective is not None):
                # Always a new tensor, since models may work on their input in place.
                padded = _padded(leaf, size).to(self.dtype)
                inputs = [padded] if widths is None else [padded, _padded(widths.values[place], size)]
                logits = self._forward(inputs, None if widths is None else widths.shapes)[:count]
                if objective is None:
                    return (logits.detach(),)
                values = objective(logits, place).sum(0)
                gradients = [
                    self._gradient(value, leaf, column < len(values)) for column, value in enumerate(values, 1)
                ]
        finally:
            self.state.restore()
        return logits.detach(), gradients[0][:, None] if len(gradients) == 1 else torch.stack(gradients, 1)

    def _forward(self, inputs: list[Tensor], shapes: tuple[torch.Size | None, ...] | None) -> Tensor:
        """Of the images and, for soft gradients, the values of their widths."""

        def logits(images: Tensor, values: Tensor | None = None) -> Tensor:
            with nullcontext() if values is None or shapes is None else Softened(Widths(values, shapes)):
                return self.adapter.logits(self.forward, images)

        if self.graphs is not None and launch_bound(len(inputs[0]), self.chunk):
            return self.graphs.call(logits, shapes, inputs)
        return logits(*inputs)

    def _gradient(self, value: Tensor, leaf: Tensor, more_follow: bool) -> Tensor:
        if not value.requires_grad:
            raise NoGradientError
        if self._reentrant:  # Such checkpoints allow only a whole backward pass, which must not reach the weights.
            with _frozen(self.weights):
                value.backward(retain_graph=more_follow)
            gradient, leaf.grad = leaf.grad, None
        else:
            gradient = torch.autograd.grad(value, leaf, retain_graph=more_follow, allow_unused=True)[0]
        if gradient is None:
            raise NoGradientError
        return gradient


def _padded(rows: Tensor, size: int) -> Tensor:
    """The rows, followed by as many copies of the first as it takes."""
    return torch.cat([rows, rows.detach()[:1].expand(size - len(rows), *rows.shape[1:])])


@contextmanager
def _frozen(weights: Sequence[nn.Parameter]) -> Iterator[None]:
    learning = [weight.requires_grad_(False) for weight in weights if weight.requires_grad]
    try:
        yield
    finally:
        for weight in learning:
            weight.requires_grad_(True)
