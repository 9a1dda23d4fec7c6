"""GoogLeNet, in the form that is used on CIFAR."""

from torch import nn

from tracenorm.models.architectures.layers import Concatenate, Shape, activated, average, conv, stem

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
        return nn.Sequential(conv(inputs, outputs, kernel), *activated(outputs))

    width = 192
    first, pool = stem(shape, width)
    layers = [first, *activated(width), pool]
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
