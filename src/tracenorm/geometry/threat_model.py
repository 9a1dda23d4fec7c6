"""What an attacker may do to an image, and what for."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tracenorm.geometry.ball import Ball
from tracenorm.geometry.digest import digest
from tracenorm.geometry.masks import Mask
from tracenorm.geometry.region import Region


@dataclass(frozen=True, eq=False)
class ThreatModel:
    """Change the pixels under `mask` by at most `eps` in the ball's norm, to leave the label or to reach a target."""

    ball: Ball
    eps: float
    mask: Mask | None = None
    targeted: bool = False

    @property
    def name(self) -> str:
        """Of the ball and the mask. Results with the same name, radius and targets are comparable."""
        name = self.ball.name
        if not type(self.ball).__module__.startswith("tracenorm."):
            name += digest(self.ball)  # One class of the user's can stand for many sets.
        return name if self.mask is None else f"{name}-{self.mask.name}"

    def around(self, images: Tensor, indices: Tensor) -> Region:
        clean = images.to(torch.promote_types(images.dtype, torch.float32))
        mask = None if self.mask is None else self.mask.around(clean, indices)
        return Region(clean, self.ball.around(clean, indices), self.eps, mask)
