"""The models and images that the benchmarks run on, from the folder that TRACENORM_DATA names."""

import os
import runpy
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

CACHE = Path(__file__).parent / "cache"


def shared() -> Path:
    return Path(os.environ["TRACENORM_DATA"]).resolve()


@cache
def unpacked() -> Path:
    """A folder that holds MNIST/raw and cifar10.npz."""
    if not (CACHE / "cifar10.npz").exists():
        runpy.run_path(str(shared() / "unpack"))["main"](CACHE)
    return CACHE


def model(name: str) -> nn.Module:
    return runpy.run_path(str(shared() / "reference_models.py"))[name]()


@cache
def images(name: str, count: int) -> tuple[Tensor, Tensor]:
    """The first `count` test images and labels of the data set that the model `name` was trained on."""
    if name.startswith("mnist"):
        from torchvision.datasets import MNIST

        digits = MNIST(unpacked(), train=False)
        return digits.data[:count, None] / 255, digits.targets[:count]
    arrays = np.load(unpacked() / "cifar10.npz")
    pixels = torch.from_numpy(arrays["x_test"][:count]).permute(0, 3, 1, 2).contiguous()
    return pixels / 255, torch.from_numpy(arrays["y_test"][:count]).long()
