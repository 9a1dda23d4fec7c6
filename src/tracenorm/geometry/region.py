"""The images that an attack may return: inside the ball, the pixel box and the mask."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.geometry.ball import Ball
from tracenorm.geometry.noise import Noise
from tracenorm.geometry.precision import precise, precise_device, returned


@dataclass(frozen=True)
class Region:
    clean: Tensor
    ball: Ball
    eps: float
    mask: Tensor | None

    def take(self, rows: Tensor) -> "Region":
        mask = None if self.mask is None else self.mask[rows]
        return replace(self, clean=self.clean[rows], ball=self.ball.take(rows), mask=mask)

    def clip(self, images: Tensor) -> Tensor:
        images = images.clamp(0, 1)
        return images if self.mask is None else images.where(self.mask, self.clean)

    def project(self, images: Tensor) -> Tensor:
        """Onto the ball, then into the box. For a spectral norm the result may lie outside the ball again."""
        return self.clip(self.clean + self.ball.project(images - self.clean, self.eps))

    def nearest(self, images: Tensor, radii: Tensor) -> Tensor:
        """Images close by that lie in the box and the mask, and each within its own radius."""
        delta = images - self.clean if self.mask is None else (images - self.clean) * self.mask
        return self.ball.nearest(delta, radii, self.clean).add_(self.clean).clamp_(0, 1)

    def shrink(self, images: Tensor) -> Tensor:
        """Into the box, then towards the clean image until the ball holds too."""
        return self.clean + self.ball.shrink(self.clip(images) - self.clean, self.eps)

    def inward(self, images: Tensor, gradient: Tensor) -> Tensor:
        """The gradient without the entries that point out of the box."""
        return gradient * torch.where(gradient > 0, images < 1, images > 0)

    def pixel_scale(self) -> float:
        """How far a typical pixel moves on the ball's surface; 8/255 stands in while the radius is unknown."""
        if self.eps == torch.inf:
            return 8 / 255
        first = self.take(torch.zeros(1, dtype=torch.long, device=self.clean.device))
        direction = Noise(torch.zeros(1, device=self.clean.device)).normal(*self.clean.shape[1:]).to(self.clean)
        return min(0.5, self.eps * float(first.ball.oracle(direction).square().mean().sqrt()))

    def distance(self, images: Tensor) -> Tensor:
        """In the ball's norm, measured in float64."""
        return returned(self.ball.norm(precise(images) - precise(self.clean)), images.device)

    def confine(self, images: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        """The images in `dtype` and their distances, which are within the radius when measured in float64."""
        device, host = images.device, precise_device(images.device)
        # On a CPU, in pieces that stay in the cache and that the allocator can reuse.
        piece = max(1, 2**18 // images.shape[1:].numel()) if images.is_cpu else len(images)
        parts = [
            self.take(rows)._on(host)._confine(images[rows].to(host), dtype)
            for rows in torch.arange(len(images), device=device).split(piece)
        ]
        confined, distances = (torch.cat(each) for each in zip(*parts, strict=True))
        return confined.to(device), returned(distances, device)

    def _on(self, device: torch.device) -> "Region":
        return replace(self, clean=self.clean.to(device), mask=None if self.mask is None else self.mask.to(device))

    def _confine(self, images: Tensor, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        images = self.clip(images.nan_to_num())
        if self.eps == torch.inf:
            return images.to(dtype), self.distance(images.to(dtype))
        # The Gram matrix hides singular values below 3e-8 of the largest, so such a norm must be clear of the radius.
        limit, slack = self.eps * (1 - 1e-5), 2e-5
        # Iterates lie on the surface, so half would round to outside it.
        if (inside := self.ball.safe_radius(self.eps, torch.finfo(self.clean.dtype).eps)) is not None:
            limit, slack = self.eps, 1e-5
            images = self.ball.shrink(images.sub_(self.clean), inside).add_(self.clean).clamp_(0, 1)
        images = images.to(dtype)
        distance = self.distance(images)
        # Rounding can raise a norm, so aim lower until it does not matter.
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
