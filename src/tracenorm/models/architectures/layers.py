"""The parts that several architectures share."""

from collections import OrderedDict

import torch
from torch import Tensor, nn

Shape = tuple[int, int, int]


def conv(inputs: int, outputs: int, kernel: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)


def named(**layers: nn.Module) -> nn.Sequential:
    return nn.Sequential(OrderedDict(layers))


def stem(shape: Shape, outputs: int) -> tuple[nn.Module, nn.Module]:
    """The first convolution and its pooling: small images keep their resolution, large ones keep a quarter."""
    if min(shape[1:]) < 128:
        return conv(shape[0], outputs, 3), nn.Identity()
    return conv(shape[0], outputs, 7, 2), nn.MaxPool2d(3, 2, 1)


def average() -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())


class Concatenate(nn.Module):
    """Run every branch on the input, and join their channels."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], dim=1)


def activated(inputs: int) -> tuple[nn.Module, nn.Module]:
    return nn.BatchNorm2d(inputs), nn.ReLU()
