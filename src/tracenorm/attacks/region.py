"""The images that an attack may return: inside the ball, the pixel box and the mask."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.geometry import Ball, LpBall
from tracenorm.geometry.regions import rows_for


@dataclass(frozen=True)
class Region:
    clean: Tensor
    ball: Ball
    eps: float
    mask: Tensor | None

    @staticmethod
    def around(images: Tensor, indices: Tensor, ball: Ball, eps: float, mask: Tensor | None) -> "Region":
        clean = images.to(torch.promote_types(images.dtype, torch.float32))
        if mask is not None:
            fitted = rows_for("The mask", mask[(None,) * (4 - mask.ndim)], indices)
            if mask.ndim > 4 or fitted.shape[2:] != clean.shape[2:] or fitted.shape[1] not in (1, clean.shape[1]):
                size = "{}, {}".format(*clean.shape[2:])
                raise InputError(f"The mask has shape {tuple(mask.shape)}; give ({size}) or (N, 1 or C, {size}).")
            mask = fitted.expand(len(clean), -1, -1, -1)
        return Region(clean, ball.around(clean, indices), eps, mask)

    def take(self, rows: Tensor) -> "Region":
        mask = None if self.mask is None else self.mask[rows]
        return replace(self, clean=self.clean[rows], ball=self.ball.take(rows), mask=mask)

    def clip(self, images: Tensor) -> Tensor:
        images = images.clamp(0, 1)
        return images if self.mask is None else images.where(self.mask, self.clean)

    def project(self, images: Tensor) -> Tensor:
        """Onto the ball, then into the box. For a spectral norm the result may lie outside the ball again."""
        return self.clip(self.clean + self.ball.project(images - self.clean, self.eps))

    def shrink(self, images: Tensor) -> Tensor:
        """Into the box, then towards the clean image until the ball holds too."""
        return self.clean + self.ball.shrink(self.clip(images) - self.clean, self.eps)

    def inward(self, images: Tensor, gradient: Tensor) -> Tensor:
        """The gradient without the entries that point out of the box."""
        return gradient * torch.where(gradient > 0, images < 1, images > 0)

    def distance(self, images: Tensor) -> Tensor:
        return self.ball.norm(images.to(torch.float64, copy=True).sub_(self.clean))

    def confine(self, images: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The images in `dtype` and their distances, which are within the radius when measured in float64."""
        # In pieces that stay in the cache, and that the allocator can reuse.
        if images.is_cpu and len(images) > (piece := max(1, 2**18 // images.shape[1:].numel())):
            parts = [self.take(rows).confine(images[rows], dtype) for rows in torch.arange(len(images)).split(piece)]
            return torch.cat([part[0] for part in parts]), torch.cat([part[1] for part in parts])
        images = self.clip(images.nan_to_num())
        if self.eps == torch.inf:
            return images.to(dtype), self.distance(images.to(dtype))
        if isinstance(self.ball, LpBall):  # Their iterates lie on the surface, so half would round to outside it.
            rounding = torch.finfo(self.clean.dtype).eps
            inside = self.eps - rounding / 2 if self.ball.p == torch.inf else self.eps * (1 - 16 * rounding)
            images = self.ball.shrink(images.sub_(self.clean), max(0, inside)).add_(self.clean).clamp_(0, 1)
        images = images.to(dtype)
        distance = self.distance(images)
        # Rounding can raise a spectral norm, so aim lower until it does not matter.
        # The Gram matrix hides singular values below 3e-8 of the largest, so such a norm must be clear of the radius.
        limit, slack = (self.eps, 1e-5) if isinstance(self.ball, LpBall) else (self.eps * (1 - 1e-5), 2e-5)
        while len(rows := (distance > limit).nonzero()[:, 0]):
            if slack > 4:
                raise InputError(f"The clean image lies outside the set {self.ball.name}; make the norm of zero 0.")
            part = self.take(rows)
            images[rows] = part._pulled_in(images[rows], self.eps * max(0, 1 - slack), dtype)
            distance[rows] = part.distance(images[rows])
            slack *= 4
        return images, distance

    def _pulled_in(self, images: Tensor, radius: float, dtype: torch.dtype) -> Tensor:
        clean = self.clean.double()
        delta = self.ball.shrink(images.double() - clean, radius)
        rounded = (clean + delta).to(dtype)
        overshot = (rounded.double() - clean).abs_() > delta.abs_()
        return torch.where(overshot, rounded.nextafter(self.clean.to(dtype)), rounded).clamp_(0, 1)
