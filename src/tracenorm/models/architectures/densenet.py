"""DenseNet, in the form that is used on CIFAR."""

from torch import nn

from tracenorm.models.architectures.layers import Concatenate, Shape, activated, average, conv, stem


def densenet121(shape: Shape, classes: int) -> nn.Module:
    """Huang et al. (2017), with a growth rate of 32."""
    width, layers = 64, [*stem(shape, 64)]
    for depth in (6, 12, 24, 16):
        if depth != 6:
            layers += [*activated(width), conv(width, width // 2, 1), nn.AvgPool2d(2, ceil_mode=True)]
            width //= 2
        for _ in range(depth):
            grow = nn.Sequential(*activated(width), conv(width, 128, 1), *activated(128), conv(128, 32, 3))
            layers.append(Concatenate(grow, nn.Identity()))
            width += 32
    return nn.Sequential(*layers, *activated(width), average(), nn.Linear(width, classes))
