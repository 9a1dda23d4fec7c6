"""Residual networks, with the parameter names that RobustBench's weight files use."""

from collections.abc import Callable
from functools import partial

from torch import Tensor, nn
from torch.nn import functional as F

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape, average, conv, named, stem


def _stage(block: Callable[..., nn.Module], inputs: int, outputs: int, stride: int, depth: int) -> nn.Sequential:
    return nn.Sequential(block(inputs, outputs, stride), *(block(outputs, outputs, 1) for _ in range(depth - 1)))


def four_stages(
    block: Callable[..., nn.Module], width: int, depths: tuple[int, ...], expansion: int = 1
) -> dict[str, nn.Module]:
    widths = [width, *(width * expansion * 2**i for i in range(4))]
    return {f"layer{i + 1}": _stage(block, widths[i], widths[i + 1], 2 if i else 1, depths[i]) for i in range(4)}


def _projection(inputs: int, outputs: int, stride: int) -> nn.Module:
    if inputs == outputs and stride == 1:
        return nn.Identity()
    return nn.Sequential(conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))


class BasicBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.shortcut = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.relu(self.bn1(self.conv1(x)))
        return F.relu(self.bn2(self.conv2(hidden)) + self.shortcut(x))


class Bottleneck(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int) -> None:
        super().__init__()
        inner = outputs // 4
        self.conv1, self.bn1 = conv(inputs, inner, 1), nn.BatchNorm2d(inner)
        self.conv2, self.bn2 = conv(inner, inner, 3, stride), nn.BatchNorm2d(inner)
        self.conv3, self.bn3 = conv(inner, outputs, 1), nn.BatchNorm2d(outputs)
        self.shortcut = _projection(inputs, outputs, stride)

    def forward(self, x: Tensor) -> Tensor:
        hidden = F.relu(self.bn1(self.conv1(x)))
        hidden = F.relu(self.bn2(self.conv2(hidden)))
        return F.relu(self.bn3(self.conv3(hidden)) + self.shortcut(x))


class PreActBlock(nn.Module):
    def __init__(self, inputs: int, outputs: int, stride: int, wide: bool = False, raw: bool = False) -> None:
        """`wide` names the shortcut as wide ResNets do; `raw` feeds it the block's input, not the activated one."""
        super().__init__()
        self.bn1, self.conv1 = nn.BatchNorm2d(inputs), conv(inputs, outputs, 3, stride)
        self.bn2, self.conv2 = nn.BatchNorm2d(outputs), conv(outputs, outputs, 3)
        self.raw, self.projection = raw, ""
        if inputs != outputs:
            self.projection = "convShortcut" if wide else "shortcut"
            layer = conv(inputs, outputs, 1, stride)
            self.add_module(self.projection, layer if wide else nn.Sequential(layer))

    def forward(self, x: Tensor) -> Tensor:
        activated = F.relu(self.bn1(x))
        if self.projection:
            x = getattr(self, self.projection)(x if self.raw else activated)
        return self.conv2(F.relu(self.bn2(self.conv1(activated)))) + x


def _resnet(shape: Shape, classes: int, width: int, stages: dict[str, nn.Module], features: int) -> nn.Module:
    first, pool = stem(shape, width)
    start = {"conv1": first, "bn1": nn.BatchNorm2d(width), "relu": nn.ReLU(), "pool": pool}
    return named(**start, **stages, average=average(), linear=nn.Linear(features, classes))


def resnet18(shape: Shape, classes: int, width: int = 64) -> nn.Module:
    return _resnet(shape, classes, width, four_stages(BasicBlock, width, (2, 2, 2, 2)), 8 * width)


def resnet50(shape: Shape, classes: int, width: int = 64) -> nn.Module:
    return _resnet(shape, classes, width, four_stages(Bottleneck, width, (3, 4, 6, 3), expansion=4), 32 * width)


def preactresnet18(
    shape: Shape, classes: int, width: int = 64, shortcut: str = "activated", final_bn: bool = True
) -> nn.Module:
    if shortcut not in ("raw", "activated"):
        raise InputError(f"model.shortcut={shortcut} is unknown; choose raw or activated.")
    first, pool = stem(shape, width)
    stages = four_stages(partial(PreActBlock, raw=shortcut == "raw"), width, (2, 2, 2, 2))
    if final_bn:
        stages |= {"bn": nn.BatchNorm2d(8 * width), "relu": nn.ReLU()}
    return named(conv1=first, pool=pool, **stages, average=average(), linear=nn.Linear(8 * width, classes))


def wide_stages(block: Callable[..., nn.Module], depth: int, widen: int) -> list[nn.Sequential]:
    if depth < 10 or depth % 6 != 4:
        raise InputError(f"model.depth={depth} is no wide ResNet's depth; choose 6n + 4, such as 16, 28 or 34.")
    widths = [16, 16 * widen, 32 * widen, 64 * widen]
    return [_stage(block, widths[i], widths[i + 1], 2 if i else 1, (depth - 4) // 6) for i in range(3)]


def wideresnet(shape: Shape, classes: int, depth: int = 34, widen: int = 10, bias: bool = True) -> nn.Module:
    first, pool = stem(shape, 16)
    stages = wide_stages(partial(PreActBlock, wide=True), depth, widen)
    return named(
        conv1=first,
        pool=pool,
        **{f"block{i + 1}": named(layer=stage) for i, stage in enumerate(stages)},
        bn1=nn.BatchNorm2d(64 * widen),
        relu=nn.ReLU(),
        average=average(),
        fc=nn.Linear(64 * widen, classes, bias=bias),
    )
