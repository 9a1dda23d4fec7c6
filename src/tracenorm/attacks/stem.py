"""A frozen first convolution whose input gradient is quick on a CPU.

The usual kernel fills its 16 vector lanes with the channels of the gradient, of which an image has one or three.
Here the lanes hold a small block of pixels too, and a pixel shuffle puts them in place.
"""

from math import ceil, isqrt
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d, pad

LANES = 16
_WORDS = {4: torch.int32, 8: torch.int64, 16: torch.complex128}


def is_stem(layer: nn.Conv2d) -> bool:
    return (
        layer.weight.is_cpu
        and layer.in_channels <= 4
        and (layer.groups, layer.dilation, layer.padding_mode) == (1, (1, 1), "zeros")
        and all(isinstance(pair, tuple) and pair[0] == pair[1] for pair in (layer.kernel_size, layer.padding))
        and layer.stride in ((1, 1), (2, 2))
        and layer.stride[0] <= layer.kernel_size[0] > int(layer.padding[0])
        and not (layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks)
    )


class Stem(nn.Module):
    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        size, stride, padding = conv.kernel_size[0], conv.stride[0], int(conv.padding[0])
        self.conv, self.block = conv, isqrt(LANES // conv.in_channels)
        self.hop, self.margin = self.block // stride, (size - 1 - padding) // stride
        # Pixel r of a block meets output t, counted from the block's first, through the tap r + padding - stride t.
        outputs = torch.arange(-self.margin, (self.block - 1 + padding) // stride + 1)
        taps = torch.arange(self.block)[:, None] + padding - stride * outputs
        taps = taps.where((taps >= 0) & (taps < size), size)
        kernel = pad(conv.weight, (0, 1, 0, 1))[:, :, taps[:, None, :, None], taps[None, :, None, :]]
        self.kernel = kernel.permute(1, 2, 3, 0, 4, 5).flatten(0, 2).contiguous(memory_format=torch.channels_last)

    def forward(self, images: Tensor) -> Tensor:
        return _Pass.apply(images, self)


class _Pass(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, stem: Stem) -> Tensor:
        ctx.stem, ctx.size = stem, images.shape[2:]
        return stem.conv(images.to(stem.kernel.dtype, memory_format=torch.channels_last))

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        stem, (height, width) = ctx.stem, ctx.size
        below, right = (
            max(0, stem.hop * (ceil(side / stem.block) - 1) + stem.kernel.shape[2] - 2 * stem.margin - outputs)
            for side, outputs in zip(ctx.size, gradient.shape[2:], strict=True)
        )
        gradient = pad(gradient, (0, right, 0, below)) if below or right else gradient
        blocks = conv2d(gradient, stem.kernel, None, stem.hop, stem.margin)
        return _pixel_shuffle(blocks, stem.block)[..., :height, :width], None


def _pixel_shuffle(blocks: Tensor, side: int) -> Tensor:
    """As torch's, but three times as fast, since each row of a block moves as one word."""
    rows = blocks.permute(0, 2, 3, 1).contiguous().flatten().view(_WORDS[min(16, side * blocks.itemsize)])
    count, channels, tall, wide = blocks.shape
    moved = rows.view(count, tall, wide, channels // side**2, side, -1).permute(0, 3, 1, 4, 2, 5).contiguous()
    return moved.flatten().view(blocks.dtype).view(count, -1, tall * side, wide * side)
