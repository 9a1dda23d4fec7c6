"""Frozen convolutions for the cases in which a CPU's own kernels are slow."""

from abc import ABC, abstractmethod
from math import ceil, isqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

from tracenorm.runtime.devices import native_bfloat16
from tracenorm.runtime.optimize import winograd
from tracenorm.runtime.optimize.watch import has_hooks

LANES = 16
WIDE, CHANNELS_PER_PIXEL, LEAST_TILES = 128, 4, 16
_WORDS = {4: torch.int32, 8: torch.int64, 16: torch.complex128}


class Frozen(nn.Module, ABC):
    """A convolution that finds its input's gradient by itself, from `kernel`."""

    kernel: Tensor

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.conv = conv
        self.size, self.stride, self.padding = conv.kernel_size[0], conv.stride[0], int(conv.padding[0])
        self.refresh()

    def forward(self, images: Tensor) -> Tensor:
        return _Pass.apply(images, self)

    def output(self, images: Tensor) -> Tensor:
        return self.conv(images)

    @abstractmethod
    def refresh(self) -> None:
        """Make `kernel` from the convolution's weights."""

    @abstractmethod
    def input_gradient(self, gradient: Tensor, height: int, width: int) -> Tensor:
        """From the output's gradient to that of an input of this size."""


def quicker(conv: nn.Conv2d) -> Frozen | None:
    """A stand-in for this convolution, if one is quicker to differentiate."""
    usual = (
        conv.weight.is_cpu
        and (conv.dilation, conv.padding_mode) == ((1, 1), "zeros")
        and all(isinstance(pair, tuple) and pair[0] == pair[1] for pair in (conv.kernel_size, conv.padding))
        and conv.stride in ((1, 1), (2, 2))
        and conv.stride[0] <= conv.kernel_size[0] > int(conv.padding[0])
        and not has_hooks(conv)
    )
    if usual and conv.groups == 1 and conv.in_channels <= 4:
        return Stem(conv)
    if usual and conv.groups == conv.in_channels == conv.out_channels and conv.stride == (2, 2):
        return StridedDepthwise(conv)
    three_by_three = (conv.kernel_size, conv.stride, conv.padding, conv.groups) == ((3, 3), (1, 1), (1, 1), 1)
    # Winograd's transforms would magnify bfloat16's rounding, and on a CPU with bfloat16 the usual kernel was quicker.
    suits = conv.weight.dtype != torch.bfloat16 and not native_bfloat16("cpu")
    if usual and three_by_three and suits and min(conv.weight.shape[:2]) >= WIDE:
        return Wide(conv)
    return None


class Stem(Frozen):
    """The usual kernel fills its 16 vector lanes with the channels of the gradient, of which an image has one or three.

    Here the lanes hold a small block of pixels too, and a pixel shuffle puts them in place.
    """

    def refresh(self) -> None:
        conv, size, stride, padding = self.conv, self.size, self.stride, self.padding
        self.block = isqrt(LANES // conv.in_channels)
        self.hop, self.margin = self.block // stride, (size - 1 - padding) // stride
        # Pixel r of a block meets output t, counted from the block's first, through the tap r + padding - stride t.
        outputs = torch.arange(-self.margin, (self.block - 1 + padding) // stride + 1)
        taps = torch.arange(self.block)[:, None] + padding - stride * outputs
        taps = taps.where((taps >= 0) & (taps < size), size)
        kernel = pad(conv.weight, (0, 1, 0, 1))[:, :, taps[:, None, :, None], taps[None, :, None, :]]
        self.kernel = kernel.permute(1, 2, 3, 0, 4, 5).flatten(0, 2).contiguous(memory_format=torch.channels_last)

    def input_gradient(self, gradient: Tensor, height: int, width: int) -> Tensor:
        below, right = (
            max(0, self.hop * (ceil(side / self.block) - 1) + self.kernel.shape[2] - 2 * self.margin - outputs)
            for side, outputs in zip((height, width), gradient.shape[2:], strict=True)
        )
        gradient = pad(gradient, (0, right, 0, below)) if below or right else gradient
        blocks = conv2d(gradient, self.kernel, None, self.hop, self.margin)
        return _pixel_shuffle(blocks, self.block)[..., :height, :width]


class StridedDepthwise(Frozen):
    """oneDNN's bfloat16 gradient for these is twenty times slower than a convolution over the gradient and zeros."""

    def refresh(self) -> None:
        self.kernel = self.conv.weight.flip(2, 3)

    def input_gradient(self, gradient: Tensor, height: int, width: int) -> Tensor:
        (count, channels), extra = gradient.shape[:2], 2 * self.padding + 1 - self.size
        spread = gradient.new_zeros(count, height + extra, width + extra, channels).permute(0, 3, 1, 2)
        spread[..., :: self.stride, :: self.stride] = gradient
        return conv2d(spread, self.kernel, None, 1, self.size - 1 - self.padding, 1, channels)


class Wide(Frozen):
    """Winograd's method, where the channels' products outweigh its transforms and reading its larger kernel."""

    def refresh(self) -> None:
        self.kernel = winograd.transformed(self.conv.weight)

    def forward(self, images: Tensor) -> Tensor:
        count, _, height, width = images.shape
        is_small = CHANNELS_PER_PIXEL * max(height, width) <= min(self.kernel.shape[1:])
        pays = is_small and count * winograd.tiles(height) * winograd.tiles(width) >= LEAST_TILES
        return super().forward(images) if pays else self.conv(images)

    def output(self, images: Tensor) -> Tensor:
        output = winograd.convolve(images, self.kernel)
        return output if self.conv.bias is None else output.add_(self.conv.bias[:, None, None])

    def input_gradient(self, gradient: Tensor, height: int, width: int) -> Tensor:
        return winograd.convolve(gradient, self.kernel, transposed=True)


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, layer: Frozen) -> Tensor:
        ctx.layer, ctx.size = layer, images.shape[2:]
        return layer.output(images.to(layer.kernel.dtype, memory_format=torch.channels_last))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return ctx.layer.input_gradient(gradient, *ctx.size), None


def _pixel_shuffle(blocks: Tensor, side: int) -> Tensor:
    """As torch's, but three times as fast, since each row of a block moves as one word."""
    count, channels, tall, wide = blocks.shape
    rows = blocks.permute(0, 2, 3, 1).contiguous().flatten().view(_WORDS[min(16, side * blocks.itemsize)])
    moved = rows.view(count, tall, wide, channels // side**2, side, -1).permute(0, 3, 1, 4, 2, 5).contiguous()
    return moved.flatten().view(blocks.dtype).view(count, -1, tall * side, wide * side)
