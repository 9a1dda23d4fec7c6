"""ME-Net's input layer: drop pixels at random, then estimate the image as a low-rank matrix (Yang et al. 2019)."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.models.menet.estimators import ESTIMATORS


class MENet(nn.Module):
    """Mask and estimate (N, C, H, W) images in [0, 1], with a fresh mask on every call and an identity backward pass.

    With `keep` = (a, b), each training image keeps its pixels with one of the `masks` probabilities
    a + i (b - a) / masks, i = 1..masks; in eval mode the probability is (a + b) / 2. One number stands for a = b.
    `channels="joined"` lays the channels side by side as one H x CW matrix with a mask on every entry;
    `"each"` estimates each channel alone, under one H x W mask.
    """

    is_purifier = True
    """The gradient check passes over this layer, whose identity gradient holds only on average over the masks."""

    def __init__(
        self,
        estimator: str = "usvt",
        keep: float | Sequence[float] = (0.8, 1.0),
        masks: int = 10,
        channels: str = "joined",
    ) -> None:
        super().__init__()
        ends = list(keep) if isinstance(keep, Sequence) else [keep, keep]
        if len(ends) != 2 or not all(isinstance(p, int | float) for p in ends) or not 0 < ends[0] <= ends[1] <= 1:
            raise InputError(f"keep={keep} is not a probability above 0 or a rising pair; give 0.5 or [0.4,0.6].")
        if estimator not in ESTIMATORS:
            raise InputError(f"estimator={estimator} is unknown; choose one of {', '.join(ESTIMATORS)}.")
        if not isinstance(masks, int) or masks < 1:
            raise InputError(f"masks={masks} is not a whole number of at least 1; give one such as 10.")
        if channels not in ("joined", "each"):
            raise InputError(f"channels={channels} is unknown; choose joined or each.")
        self.estimator, self.keep, self.masks, self.channels = estimator, tuple(ends), masks, channels

    def describe(self) -> dict[str, Any]:
        """The arguments that rebuild this layer."""
        return {"estimator": self.estimator, "keep": list(self.keep), "masks": self.masks, "channels": self.channels}

    def forward(self, images: Tensor) -> Tensor:
        fixed = images.detach()
        with torch.autocast(images.device.type, enabled=False):
            estimate = self.estimate(fixed.to(torch.promote_types(images.dtype, torch.float32)), self.draw_mask(fixed))
        return images - fixed + estimate.to(images.dtype)

    def draw_mask(self, images: Tensor) -> Tensor:
        """Draw the pixels that are observed, from torch's global generator."""
        (low, high), (count, channels, height, width) = self.keep, images.shape
        probability: float | Tensor = (low + high) / 2
        if self.training:
            level = torch.randint(1, self.masks + 1, (count, 1, 1, 1), device=images.device)
            probability = low + level * (high - low) / self.masks
        draws = torch.rand(count, channels if self.channels == "joined" else 1, height, width, device=images.device)
        return (draws < probability).expand_as(images)

    def estimate(self, images: Tensor, mask: Tensor) -> Tensor:
        """Estimate the images from the pixels under the mask, working in [-1, 1]."""
        channels, height, width = images.shape[1:]
        side_by_side = channels if self.channels == "joined" else 1

        def as_matrices(pixels: Tensor) -> Tensor:
            return pixels.reshape(-1, side_by_side, height, width).transpose(1, 2).flatten(2)

        mask = as_matrices(mask).to(images.dtype)
        matrices = ESTIMATORS[self.estimator]((2 * as_matrices(images) - 1) * mask, mask)
        pixels = matrices.unflatten(2, (side_by_side, width)).transpose(1, 2).reshape(images.shape)
        return (pixels.clamp(-1, 1) + 1) / 2
