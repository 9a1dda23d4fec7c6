"""The two small networks that robustness papers use on MNIST."""

from collections.abc import Callable

from torch import nn

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape, named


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
