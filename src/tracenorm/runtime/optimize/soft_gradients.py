"""Soft gradients: the true forward pass, with each activation's slope averaged over the inputs that the ball can reach.

A ReLU's derivative says nothing about the units that a step will switch on. With z a unit's input and w a width,

    a rectifier's slope becomes   sigmoid(z / w),
    any other activation's        (f(z + 3 w) - f(z - 3 w)) / 6 w,
    and max pooling's             softmax(z / w) within each window.

Calls are caught by their names, so layers, functions and in-place forms are all alike.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import Function
from torch.nn import functional
from torch.overrides import TorchFunctionMode

_RECTIFIERS = {"relu"}
_SMOOTH = {"silu", "gelu", "elu", "selu", "celu", "mish", "softplus", "sigmoid", "tanh"}
_PIECEWISE = {"leaky_relu", "relu6", "hardtanh", "hardswish", "hardsigmoid", "sign", "round", "floor", "ceil"}
_SOFTENED = _RECTIFIERS | _SMOOTH | _PIECEWISE | {"max_pool2d"}


class Widths(NamedTuple):
    """Each image's widths for all activations in one row, so that they are selected and scaled in one operation."""

    values: Tensor
    shapes: tuple[torch.Size | None, ...]
    """For each activation, the shape of one image's widths; None if it is not softened."""

    @staticmethod
    def of(layers: Sequence[Tensor | None]) -> "Widths":
        values = torch.cat([layer.reshape(len(layer), -1) for layer in layers if layer is not None], 1)
        return Widths(values, tuple(None if layer is None else layer.shape[1:] for layer in layers))

    def by_layer(self) -> list[Tensor | None]:
        parts = self.values.split([0 if shape is None else shape.numel() for shape in self.shapes], 1)
        layers = zip(parts, self.shapes, strict=True)
        return [None if shape is None else part.view(len(part), *shape) for part, shape in layers]


class _Activations(TorchFunctionMode):
    """Hands each activation of one pass to `activate`, with its place among them."""

    def __init__(self) -> None:
        super().__init__()
        self._place = -1

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        name = getattr(func, "__name__", "").removesuffix(".default").rstrip("_")
        if name not in _SOFTENED or not args or not args[0].is_floating_point() or args[0].ndim < 2:
            return func(*args, **kwargs)
        if name == "max_pool2d" and not _tiles(*args, **kwargs):
            return func(*args, **kwargs)
        self._place += 1
        return self.activate(self._place, name, lambda inputs: func(inputs, *args[1:], **kwargs), args[0])

    def activate(self, place: int, name: str, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        raise NotImplementedError


class Changes(_Activations):
    """For a batch of `copies` versions of each image in a row: how far each activation's input moves from the first."""

    def __init__(self, copies: int, images: int) -> None:
        super().__init__()
        self._copies, self._images = copies, images
        self.mean_squares: list[Tensor | None] = []
        """None where the first axis is not the batch."""

    def activate(self, place: int, name: str, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        if len(inputs) != self._images * self._copies:
            self.mean_squares.append(None)
        else:
            versions = inputs.unflatten(0, (self._images, self._copies))
            self.mean_squares.append((versions[:, 1:] - versions[:, :1]).square_().mean(1))
        return function(inputs)


class Softened(_Activations):
    def __init__(self, widths: Widths) -> None:
        super().__init__()
        self._widths = widths.by_layer()

    def activate(self, place: int, name: str, function: Callable[[Tensor], Tensor], inputs: Tensor) -> Tensor:
        width = self._widths[place] if place < len(self._widths) else None
        if width is None or not inputs.requires_grad or not _fits(width, inputs):
            return function(inputs)
        if name == "max_pool2d":
            return _SoftPooling.apply(inputs, function, width.to(inputs.dtype))
        return _SoftSlope.apply(inputs, function, width.to(inputs.dtype), name in _RECTIFIERS)


class _SoftSlope(Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, function: Any, width: Tensor, rectifies: bool) -> Tensor:
        if rectifies:
            context.slope = (inputs / width).sigmoid_()
        else:
            context.slope = (function(inputs.add(width, alpha=3)) - function(inputs.sub(width, alpha=3))) / (6 * width)
        outputs = function(inputs)
        if outputs is inputs:
            context.mark_dirty(inputs)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return gradient * context.slope, None, None, None


class _SoftPooling(Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, function: Any, width: Tensor) -> Tensor:
        outputs = function(inputs)
        context.shares = (inputs - _spread(outputs, inputs)).div_(width).exp_()
        context.sums = functional.avg_pool2d(context.shares, inputs.shape[2] // outputs.shape[2], divisor_override=1)
        return outputs

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return _spread(gradient / context.sums, context.shares).mul_(context.shares), None, None


def _spread(pooled: Tensor, like: Tensor) -> Tensor:
    """Each window's value on all of its places."""
    return functional.interpolate(pooled, like.shape[2:])


def _tiles(
    inputs: Tensor, kernel_size: Any, stride: Any = None, padding: Any = 0, dilation: Any = 1, *_: Any, **__: Any
) -> bool:
    """Whether square windows cover the input exactly once."""
    side = torch.as_tensor(kernel_size).flatten()[0].item()
    settings = ((kernel_size, side), (stride or side, side), (padding, 0), (dilation, 1))
    plain = all(value in (wanted, (wanted, wanted), [wanted, wanted]) for value, wanted in settings)
    return plain and inputs.ndim == 4 and not any(length % side for length in inputs.shape[2:])


def _fits(width: Tensor, inputs: Tensor) -> bool:
    """A model's control flow may take another path than when the widths were measured."""
    same_units = width.ndim == inputs.ndim and (width[0].numel() == 1 or width.shape[1:] == inputs.shape[1:])
    return same_units and len(width) == len(inputs)
