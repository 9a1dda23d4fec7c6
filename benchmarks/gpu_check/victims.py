"""The two networks of the race. They need no download: each learns the package's own digits in a few seconds."""

from dataclasses import dataclass
from functools import cache
from importlib.resources import files

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torch.optim.swa_utils import update_bn

import tracenorm as tn
from benchmarks.data import REFERENCE
from benchmarks.inputs import RESNET18
from tracenorm.models.architectures import ARCHITECTURES
from tracenorm.training import NFGSM


@dataclass(frozen=True)
class Size:
    architecture: str
    side: int
    classes: int
    width: int
    images: int
    """Those that PGD and FWNucl attack, if the data has as many."""
    auto_images: int
    batch: int
    training_steps: int


FULL = Size("resnet18", 32, 10, 64, 10000, 1000, 128, 200), Size("resnet50", 224, 1000, 64, 512, 32, 32, 120)
SMALL = Size("resnet18", 12, 10, 4, 8, 2, 16, 20), Size("resnet50", 12, 10, 2, 8, 2, 16, 5)


@dataclass(frozen=True)
class Victim:
    name: str
    model: nn.Module
    images: Tensor
    labels: Tensor
    size: Size
    linf: float
    nuclear: float


def victim(size: Size, device: torch.device) -> Victim:
    if size == FULL[0] and REFERENCE:
        parts = (part.to(device) for part in (RESNET18.model(), *RESNET18.images(size.images)))
        return Victim("Half-width ResNet-18, CIFAR-10", *parts, size, RESNET18.linf, RESNET18.nuclear)
    torch.manual_seed(0)
    model = _trained(size, device)
    images = _digits(size, size.images, device)[0]
    # Its own predictions are the labels, so that every image has to be attacked however little it has learnt.
    labels = tn.ReferenceModel(model).predict(images)
    radii = (_halving_radius(attack, model, images, labels) for attack in (tn.PGD(1, 5), tn.FWNucl(100, 5)))
    name = f"{size.architecture} of width {size.width}, digits at {size.side} pixels"
    return Victim(name, model, images, labels, size, *radii)


@cache
def _training_set() -> tuple[Tensor, Tensor]:
    arrays = np.load(files("tracenorm") / "data/digits/mnist5k.npz")
    return torch.from_numpy(arrays["x_train"]), torch.from_numpy(arrays["y_train"])


def _digits(size: Size, count: int, device: torch.device) -> tuple[Tensor, Tensor]:
    """Random digits as colour images of this size."""
    rows = torch.randperm(len(_training_set()[0]))[:count]
    pixels, labels = (part[rows].to(device) for part in _training_set())
    images = interpolate(pixels.view(-1, 1, 28, 28) / 255, size.side, mode="bilinear")
    return images.clamp(0, 1).repeat(1, 3, 1, 1), labels.long()


def _trained(size: Size, device: torch.device) -> nn.Module:
    model = ARCHITECTURES[size.architecture]((3, size.side, size.side), size.classes, size.width).to(device)
    for name, weight in model.named_parameters():
        if name.endswith("bn3.weight"):  # Else so deep a network is still chaotic after so short a run.
            nn.init.zeros_(weight)
    defence, optimizer = NFGSM(model, [tn.FGSM(8 / 255)]), torch.optim.Adam(model.parameters(), 2e-3)
    for _ in range(size.training_steps):
        loss = defence.loss(*_digits(size, size.batch, device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    update_bn([_digits(size, size.batch, device)], model)  # So short a run leaves the running statistics behind.
    return model.eval().requires_grad_(False)


def _halving_radius(attack: tn.Attack, model: nn.Module, images: Tensor, labels: Tensor) -> float:
    """Where about half of the images stand, since a race on images that all fall at once says little."""
    radii = [attack.eps / 3**power for power in range(1, 9)]
    results = attack.curve(model, images[:32], labels[:32], radii)
    return min(zip(results, radii, strict=True), key=lambda pair: abs(pair[0].robust_accuracy - 0.5))[1]
