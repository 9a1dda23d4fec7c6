"""Group norms: Schatten norms of patches, rectangles or segments, each with its channels stacked."""

from collections.abc import Callable, Sequence
from copy import copy
from math import ceil, inf
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import pad

from tracenorm.errors import InputError
from tracenorm.geometry import pixel_tables
from tracenorm.geometry.ball import Ball, ratio
from tracenorm.geometry.digest import digest
from tracenorm.geometry.lp import exponent
from tracenorm.geometry.noise import Noise
from tracenorm.geometry.overlap import cheapest_split
from tracenorm.geometry.precision import precise, returned
from tracenorm.geometry.schatten import BlockBall


class GroupBall(BlockBall):
    """The Lr norm of the weighted Schatten-p norms of groups of pixels. Pixels in no group stay as they are.

    Where groups overlap or are segments, the norm is the latent one: the cheapest way to write the perturbation as a
    sum of matrices, each cut to its group. `norm` then returns the cost of a split that it found, which is an upper
    bound, and there is no exact projection.

    Args:
        groups: A patch size, such as 8 or (8, 4), which need not divide the image. Or rectangles [(top, left, height,
            width), ...]. Or segment labels, as an (H, W) or (N, H, W) array, a .npy file, or a function from images to
            such an array.
        p: The Schatten norm within a group, whose channels are stacked.
        r: The norm across the groups.
        weights: One number for each group, or "variance", which gives busy patches a larger radius.
        fraction: The share of the groups, drawn at random, that one Frank-Wolfe step may use.
        stride: The distance between patches. Below the patch size, they overlap.
    """

    def __init__(
        self,
        groups: int | Sequence[Any] | Tensor | str | Path | Callable[[Tensor], Tensor] = 8,
        p: float = 1,
        r: float = 1,
        weights: str | Sequence[float] | Tensor | None = None,
        fraction: float = 1.0,
        stride: int | None = None,
    ) -> None:
        self.p, self.r, self.fraction = exponent("p", p), exponent("r", r), fraction
        if not 0 < fraction <= 1:
            raise InputError(f"fraction={fraction} is out of range; give a share above 0 and up to 1.")
        self.weights = weights if weights is None or isinstance(weights, str) else torch.as_tensor(weights).double()
        if not _valid_weights(self.weights):
            raise InputError(f'weights={weights} is not usable; give "variance" or one positive number per group.')
        self._pixels: Tensor | None = None
        self._segments: Tensor | Callable[[Tensor], Tensor] | None = None
        self._boxes: Tensor | None = None
        self._read_groups(groups, stride)

    def _read_groups(self, groups: Any, stride: int | None) -> None:
        self._latent = True
        if callable(groups):
            self._segments = groups
            self._label = getattr(groups, "__name__", type(groups).__name__) + digest(groups)
        elif not isinstance(groups, int | Sequence) or isinstance(groups, str):
            labels = pixel_tables.read_array("the segments", groups).long()
            self._segments, self._label = (labels[None] if labels.ndim == 2 else labels), f"segments{digest(labels)}"
        elif isinstance(groups, int) or (len(groups) == 2 and isinstance(groups[0], int)):
            self._size = (groups, groups) if isinstance(groups, int) else tuple(groups)
            self._stride = self._size if stride is None else (stride, stride)
            if not 1 <= min(self._stride) <= min(self._size):
                raise InputError(f"groups={groups}, stride={stride} leave gaps; use 1 <= stride <= patch size.")
            self._latent = self._stride != self._size
            self._label = "{}x{}".format(*self._size) + (f"-stride{stride}" if self._latent else "")
        else:
            if not groups or any(len(box) != 4 or min(box[:2]) < 0 or min(box[2:]) < 1 for box in groups):
                raise InputError(f"groups={groups} is not usable; give rectangles as (top, left, height, width).")
            self._boxes = torch.tensor([list(box) for box in groups])
            starts, ends = self._boxes[:, :2], self._boxes[:, :2] + self._boxes[:, 2:]
            meets = ((starts[:, None] < ends) & (starts < ends[:, None])).all(-1)
            self._latent, self._label = int(meets.sum()) > len(groups), f"rectangles{digest(self._boxes)}"

    @property
    def name(self) -> str:
        parts = ["group", self._label]
        if (self.p, self.r) != (1, 1):
            parts.append(f"p{self.p:g}-r{self.r:g}")
        if self.weights is not None:
            parts.append(self.weights if isinstance(self.weights, str) else f"weights{digest(self.weights)}")
        return "-".join(parts)

    @property
    def has_projection(self) -> bool:
        return not self._latent and super().has_projection

    def around(self, images: Tensor, indices: Tensor) -> "GroupBall":
        ball = copy(self)
        ball._pixels = self._locate(images, indices)
        if isinstance(self.weights, str):
            ball._weights = ball._variance_weights(images)
        elif self.weights is not None:
            if len(self.weights) != (count := ball._pixels.shape[1]):
                raise InputError(f"There are {count} groups but {len(self.weights)} weights; give one per group.")
            ball._weights = self.weights[None].to(images)
        return ball

    def take(self, rows: Tensor) -> "GroupBall":
        ball = copy(self)
        ball._pixels, ball._weights = (
            table if table is None or len(table) == 1 else table[rows] for table in (self._pixels, self._weights)
        )
        return ball

    def subset(self, noise: Noise) -> Ball:
        if self.fraction == 1 or self._pixels is None:
            return self
        count = self._pixels.shape[1]
        return self._allow(noise.uniform(count).argsort(1) < ceil(self.fraction * count))

    def split(self, delta: Tensor) -> Tensor:
        index = self.index(delta)
        patches = pad(delta.flatten(2), (0, 1)).gather(2, index.flatten(2)).view(index.shape)
        return patches.transpose(1, 2).flatten(2, 3)

    def merge(self, blocks: Tensor, like: Tensor) -> Tensor:
        count, channels, height, width = like.shape
        patches = blocks.unflatten(2, (channels, -1)).transpose(1, 2).flatten(2)
        flat = blocks.new_zeros(count, channels, height * width + 1)
        return flat.scatter_add_(2, self.index(like).flatten(2), patches)[..., :-1].reshape(like.shape)

    def norm(self, delta: Tensor) -> Tensor:
        ball = self._placed(delta)
        if self._latent:
            sizes = returned(cheapest_split(ball, precise(delta)), delta.device)
        else:
            sizes = ball.block_norm(ball.split(delta))
        return sizes.masked_fill((delta * (ball.coverage(delta) == 0)).flatten(1).any(1), inf).to(delta.dtype)

    def oracle(self, direction: Tensor) -> Tensor:
        return BlockBall.oracle(self._placed(direction), direction)

    def project(self, delta: Tensor, eps: float) -> Tensor:
        return BlockBall.project(self._placed(delta), delta, eps)

    def shrink(self, delta: Tensor, eps: float) -> Tensor:
        return super().shrink(delta * (self._placed(delta).coverage(delta) > 0), eps)

    def _placed(self, like: Tensor) -> "GroupBall":
        """Groups and weights that do not depend on the clean images need no call of `around`."""
        if self._pixels is not None:
            return self
        if callable(self._segments) or isinstance(self.weights, str):
            raise InputError(f"The set {self.name} depends on the clean images; call ball.around(images, indices).")
        return self.around(like, torch.arange(len(like), device=like.device))

    def _locate(self, images: Tensor, indices: Tensor) -> Tensor:
        height, width = images.shape[2:]
        if self._segments is None:
            boxes = pixel_tables.grid(self._size, self._stride, height, width) if self._boxes is None else self._boxes
            return pixel_tables.rectangle_pixels(boxes[None].to(images.device), height, width)
        if callable(self._segments):
            labels = torch.as_tensor(self._segments(images.clone()), device=images.device)
        else:
            labels = pixel_tables.rows_for("The segments array", self._segments, indices)
        if labels.shape[1:] != (height, width):
            raise InputError(f"The segments have shape {tuple(labels.shape)}; give (N, {height}, {width}) labels.")
        return pixel_tables.segment_pixels(labels)

    def index(self, like: Tensor) -> Tensor:
        """The (N, C, G, m, n) flat places of the groups' pixels."""
        pixels = self._placed(like)._pixels
        assert pixels is not None
        return pixels.to(like.device)[:, None].expand(*like.shape[:2], -1, -1, -1)

    def coverage(self, like: Tensor) -> Tensor:
        """How many groups each pixel is in."""
        ones = torch.ones_like(like[:, :1])
        return self.merge(self.split(ones), ones)

    def _variance_weights(self, images: Tensor) -> Tensor:
        """w_g = 0.2 max_h s_h / s_g, where s is a group's least standard deviation over the channels."""
        patches, inside = (
            self.split(part).unflatten(2, (images.shape[1], -1)).flatten(3)
            for part in (images, torch.ones_like(images))
        )
        count = inside.sum(-1, keepdim=True)
        centred = (patches - ratio(patches.sum(-1, keepdim=True), count)) * inside
        deviation = ratio(centred.square().sum(-1), count[..., 0]).sqrt().amin(-1).clamp(min=1e-5)
        return 0.2 * deviation.amax(1, keepdim=True) / deviation


def _valid_weights(weights: str | Tensor | None) -> bool:
    if isinstance(weights, Tensor):
        return weights.ndim == 1 and bool(((weights > 0) & weights.isfinite()).all())
    return weights in (None, "variance")
