"""The built-in networks by name. Each is a function of the image shape (C, H, W) and the class count.

Checkpoints name these functions and rely on their defaults and parameter names, so neither may change.
"""

from collections.abc import Callable

from torch import nn

from tracenorm.models.architectures import deepmind, densenet, inception, mnist, resnets

ARCHITECTURES: dict[str, Callable[..., nn.Module]] = {
    "lenet": mnist.lenet,
    "smallcnn": mnist.smallcnn,
    "resnet18": resnets.resnet18,
    "resnet50": resnets.resnet50,
    "preactresnet18": resnets.preactresnet18,
    "wideresnet": resnets.wideresnet,
    "dm_wideresnet": deepmind.dm_wideresnet,
    "dm_preactresnet": deepmind.dm_preactresnet,
    "densenet121": densenet.densenet121,
    "googlenet": inception.googlenet,
}
