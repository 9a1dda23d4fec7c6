"""Random draws that depend on a seed and each image's index alone, however the images are batched."""

from math import prod, sqrt
from zlib import crc32

import torch
from torch import Tensor


def _mix(bits: Tensor) -> Tensor:
    """Scramble int32 values one to one. The masks turn torch's signed shifts into unsigned ones."""
    bits = bits ^ (bits >> 16).bitwise_and_(0xFFFF)
    bits *= 0x21F0AAAD
    bits ^= (bits >> 15).bitwise_and_(0x1FFFF)
    bits *= 0x735A2D97
    return bits.bitwise_xor_((bits >> 15).bitwise_and_(0x1FFFF))


class Noise:
    """One stream per image. A counter-based hash stands in for a generator per image, which could not be batched."""

    def __init__(self, keys: Tensor) -> None:
        self.keys = keys.int()

    def fork(self, tag: object) -> "Noise":
        """Independent streams, the same for the same tag."""
        return Noise(_mix(_mix(self.keys) ^ (crc32(str(tag).encode()) >> 1)))

    def fork_each(self, tags: Tensor) -> "Noise":
        """The same, with a whole number as the tag of each stream."""
        return Noise(_mix(_mix(self.keys) + tags.int()))

    def take(self, rows: Tensor) -> "Noise":
        return Noise(self.keys[rows])

    def uniform(self, *shape: int) -> Tensor:
        """Draw (N, *shape) values strictly between 0 and 1."""
        self.keys = _mix(self.keys + 1)
        counters = torch.arange(prod(shape), dtype=torch.int32, device=self.keys.device)
        bits = _mix(self.keys[:, None] ^ counters.mul_(0x2545F491))
        return bits.bitwise_and_(2**23 - 1).float().add_(0.5).div_(2**23).view(len(self.keys), *shape)

    def normal(self, *shape: int) -> Tensor:
        return self.uniform(*shape).mul_(2).sub_(1).erfinv_().mul_(sqrt(2))

    def signs(self, *shape: int) -> Tensor:
        return self.uniform(*shape).sub_(0.5).sign_()
