"""The residual networks of Gowal et al. (2020) and Rebuffi et al. (2021), with DeepMind's parameter names."""

from functools import partial

from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape, average, conv, named, stem
from tracenorm.models.architectures.resnets import four_stages, wide_stages

_ACTIVATIONS: dict[str, type[nn.Module]] = {"silu": nn.SiLU, "relu": nn.ReLU}
_DEPTHS = {18: (2, 2, 2, 2), 34: (3, 4, 6, 3)}


def _activation(name: str) -> type[nn.Module]:
    if name not in _ACTIVATIONS:
        raise InputError(f"model.activation={name} is unknown; choose silu or relu.")
    return _ACTIVATIONS[name]


def _pad(stride: int) -> nn.Module:
    """TensorFlow pads a strided convolution on the right and below only; odd sizes reach the second pixel."""
    return nn.ZeroPad2d((0, 2, 0, 2)) if stride == 2 else nn.Identity()


def _after_pad(inputs: int, outputs: int, stride: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=2 - stride, bias=False)


class WideBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, activation: type[nn.Module]) -> None:
        super().__init__()
        self.activation, self.pad = activation(), _pad(stride)
        self.batchnorm_0, self.conv_0 = nn.BatchNorm2d(inputs), _after_pad(inputs, outputs, stride)
        self.batchnorm_1, self.conv_1 = nn.BatchNorm2d(outputs), conv(outputs, outputs, 3)
        self.shortcut = conv(inputs, outputs, 1, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(self.batchnorm_0(x))
        hidden = self.conv_1(self.activation(self.batchnorm_1(self.conv_0(self.pad(activated)))))
        return hidden + (x if self.shortcut is None else self.shortcut(activated))


class NarrowBlock(nn.Module):
    """Its shortcut is a 3x3 convolution of the raw input."""

    def __init__(self, inputs: int, outputs: int, stride: int, activation: type[nn.Module]) -> None:
        super().__init__()
        self.activation, self.pad = activation(), _pad(stride)
        self.batchnorm_0, self.conv_2d_1 = nn.BatchNorm2d(inputs), _after_pad(inputs, outputs, stride)
        self.batchnorm_1, self.conv_2d_2 = nn.BatchNorm2d(outputs), conv(outputs, outputs, 3)
        self.shortcut = _after_pad(inputs, outputs, stride) if inputs != outputs else None

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.conv_2d_1(self.pad(self.activation(self.batchnorm_0(x))))
        hidden = self.conv_2d_2(self.activation(self.batchnorm_1(hidden)))
        return hidden + (x if self.shortcut is None else self.shortcut(self.pad(x)))


def _head(features: int, classes: int, activation: type[nn.Module]) -> dict[str, nn.Module]:
    pooled = {"batchnorm": nn.BatchNorm2d(features), "activation": activation(), "average": average()}
    return pooled | {"logits": nn.Linear(features, classes)}


def dm_wideresnet(shape: Shape, classes: int, depth: int = 28, widen: int = 10, activation: str = "silu") -> nn.Module:
    function = _activation(activation)
    first, pool = stem(shape, 16)
    stages = wide_stages(partial(WideBlock, activation=function), depth, widen)
    layer = nn.Sequential(*(named(block=stage) for stage in stages))
    return named(init_conv=first, pool=pool, layer=layer, **_head(64 * widen, classes, function))


def dm_preactresnet(
    shape: Shape, classes: int, depth: int = 18, width: int = 64, activation: str = "silu"
) -> nn.Module:
    if depth not in _DEPTHS:
        raise InputError(f"model.depth={depth} is not a depth of dm_preactresnet; choose 18 or 34.")
    function = _activation(activation)
    first, pool = stem(shape, width)
    stages = four_stages(partial(NarrowBlock, activation=function), width, _DEPTHS[depth]).values()
    layers = {f"layer_{i}": stage for i, stage in enumerate(stages)}
    return named(conv_2d=first, pool=pool, **layers, **_head(8 * width, classes, function))
