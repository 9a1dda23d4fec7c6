"""The built-in networks by name. Each is a function of the image shape (C, H, W) and the class count.

Checkpoints name these functions and rely on their defaults and parameter names, so neither may change.
"""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.models import resnets
from tracenorm.models.resnets import Shape, average, conv, named, stem


def _area(shape: Shape, shrink: Callable[[int], int], least: int) -> int:
    if min(shape[1:]) < least:
        raise InputError(f"This model needs images of {least} x {least} or more; set model.size or use model=resnet18.")
    return shrink(shape[1]) * shrink(shape[2])


def lenet(shape: Shape, classes: int) -> nn.Module:
    """The MNIST network of Madry et al. (2018)."""
    return named(
        conv1=nn.Conv2d(shape[0], 32, 5, padding=2),
        relu1=nn.ReLU(),
        pool1=nn.MaxPool2d(2),
        conv2=nn.Conv2d(32, 64, 5, padding=2),
        relu2=nn.ReLU(),
        pool2=nn.MaxPool2d(2),
        flatten=nn.Flatten(),
        fc1=nn.Linear(64 * _area(shape, lambda side: side // 4, least=4), 1024),
        relu3=nn.ReLU(),
        fc2=nn.Linear(1024, classes),
    )


def smallcnn(shape: Shape, classes: int) -> nn.Module:
    """The MNIST network of Carlini and Wagner (2017), with the parameter names of the TRADES weights."""
    features: dict[str, nn.Module] = {}
    for i, (inputs, outputs) in enumerate([(shape[0], 32), (32, 32), (32, 64), (64, 64)], start=1):
        features |= {f"conv{i}": nn.Conv2d(inputs, outputs, 3), f"relu{i}": nn.ReLU()}
        if i % 2 == 0:
            features[f"pool{i // 2}"] = nn.MaxPool2d(2)
    classifier = named(
        fc1=nn.Linear(64 * _area(shape, lambda side: side // 4 - 3, least=16), 200),
        relu1=nn.ReLU(),
        dropout=nn.Dropout(0.5),
        fc2=nn.Linear(200, 200),
        relu2=nn.ReLU(),
        fc3=nn.Linear(200, classes),
    )
    network = named(feature_extractor=named(**features), flatten=nn.Flatten(), classifier=classifier)
    # Under torch's default the signal fades over seven plain layers, and short adversarial runs collapse.
    for layer in network.modules():
        if isinstance(layer, nn.Conv2d | nn.Linear) and layer is not classifier.fc3 and layer.bias is not None:
            nn.init.kaiming_normal_(layer.weight)
            nn.init.zeros_(layer.bias)
    return network


class Concatenate(nn.Module):
    """Run every branch on the input, and join their channels."""

    def __init__(self, *branches: nn.Module) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([branch(x) for branch in self.branches], dim=1)


def _activated(inputs: int) -> tuple[nn.Module, nn.Module]:
    return nn.BatchNorm2d(inputs), nn.ReLU()


def densenet121(shape: Shape, classes: int) -> nn.Module:
    """Huang et al. (2017), with a growth rate of 32."""
    width, layers = 64, [*stem(shape, 64)]
    for depth in (6, 12, 24, 16):
        if depth != 6:
            layers += [*_activated(width), conv(width, width // 2, 1), nn.AvgPool2d(2, ceil_mode=True)]
            width //= 2
        for _ in range(depth):
            grow = nn.Sequential(*_activated(width), conv(width, 128, 1), *_activated(128), conv(128, 32, 3))
            layers.append(Concatenate(grow, nn.Identity()))
            width += 32
    return nn.Sequential(*layers, *_activated(width), average(), nn.Linear(width, classes))


# For each stage, each module's widths: 1x1; 3x3 reduced and full; double 3x3 reduced and full; pooled.
_INCEPTION = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


def googlenet(shape: Shape, classes: int) -> nn.Module:
    """Szegedy et al. (2015), with batch normalisation and two 3x3 convolutions in place of each 5x5."""

    def unit(inputs: int, outputs: int, kernel: int) -> nn.Module:
        return nn.Sequential(conv(inputs, outputs, kernel), *_activated(outputs))

    width = 192
    first, pool = stem(shape, width)
    layers = [first, *_activated(width), pool]
    for i, stage in enumerate(_INCEPTION):
        if i:
            layers.append(nn.MaxPool2d(3, 2, 1))
        for point, narrow, single, narrower, double, pooled in stage:
            branches = (
                unit(width, point, 1),
                nn.Sequential(unit(width, narrow, 1), unit(narrow, single, 3)),
                nn.Sequential(unit(width, narrower, 1), unit(narrower, double, 3), unit(double, double, 3)),
                nn.Sequential(nn.MaxPool2d(3, 1, 1), unit(width, pooled, 1)),
            )
            layers.append(Concatenate(*branches))
            width = point + single + double + pooled
    return nn.Sequential(*layers, average(), nn.Linear(width, classes))


ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "lenet": lenet,
    "smallcnn": smallcnn,
    "resnet18": resnets.resnet18,
    "resnet50": resnets.resnet50,
    "preactresnet18": resnets.preactresnet18,
    "wideresnet": resnets.wideresnet,
    "dm_wideresnet": resnets.dm_wideresnet,
    "densenet121": densenet121,
    "googlenet": googlenet,
}
