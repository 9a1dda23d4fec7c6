"""The widths of a search's soft gradients: how far the ball moves each activation's input, image by image."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.autograd.graph import disable_saved_tensors_hooks

from tracenorm.attacks.loop.gradients import GradientSource
from tracenorm.geometry import Noise, Region
from tracenorm.geometry.ball import per_image
from tracenorm.runtime.isolation import seeded
from tracenorm.runtime.optimize.soft_gradients import Changes, Widths

CORNERS = 3
LARGEST_MOVE = 0.3
MOST_UNITS, MOST_UNITS_IN_ALL = 4096, 2**14
"""Layers up to this size have a width for each unit. A larger one has one for all, which spares memory."""


@dataclass(frozen=True)
class Softening:
    """For one run. The widths shrink geometrically, so that the gradient ends close to the true one."""

    widths: Widths
    first: float
    last: float

    def take(self, rows: Tensor | slice) -> "Softening":
        return replace(self, widths=self.widths._replace(values=self.widths.values[rows]))

    def scaled(self, factors: Tensor) -> "Softening":
        values = self.widths.values
        return replace(self, widths=self.widths._replace(values=values * factors.to(values)[:, None]))

    def at(self, progress: float) -> Widths:
        return self.widths._replace(values=self.widths.values * (self.first * (self.last / self.first) ** progress))


def largest_move(region: Region, radii: Tensor) -> Tensor:
    """How far a typical vertex of each image's ball moves the pixel that it moves most."""
    direction = Noise(torch.zeros(1, device=radii.device)).normal(*region.clean.shape[1:]).to(region.clean)
    first = region.ball.take(torch.zeros(1, dtype=torch.long, device=radii.device))
    return (radii * first.oracle(direction).abs().amax()).clamp(max=LARGEST_MOVE)


def measure_softening(
    source: GradientSource, rows: Tensor, region: Region, noise: Noise, radii: Tensor
) -> Softening | None:
    """From the clean images to random corners of a cube. None if the model shows no activation that can be softened."""
    clean, runner = region.clean, source.runner
    signs = noise.fork("corners").signs(CORNERS, *clean.shape[1:]).to(clean)
    corners = [region.clip(clean.addcmul(per_image(largest_move(region, radii)), sign)) for sign in signs.unbind(1)]
    parts = []
    for versions in torch.stack([clean, *corners], 1).split(max(1, runner.chunk // (1 + CORNERS))):
        with torch.no_grad(), Changes(1 + CORNERS, len(versions)) as changes:
            runner.unpadded_logits(versions.flatten(0, 1))
        parts.append(_widths(changes.mean_squares))
    source.passes.index_add_(0, rows, torch.full_like(rows, 1 + CORNERS))
    if len({tuple(None if width is None else width.shape[1:] for width in part) for part in parts}) > 1:
        return None
    widths = [None if layer[0] is None else torch.cat(layer) for layer in zip(*parts, strict=True)]
    if all(width is None for width in widths):
        return None
    # Outside Linf, a perturbation can gather on a few units, and move them further than a corner does.
    softening = Softening(Widths.of(widths), *((0.7, 0.02) if region.ball.name == "linf" else (1.5, 0.05)))
    return softening if _works(source, clean, softening) else None


def _widths(mean_squares: list[Tensor | None]) -> list[Tensor | None]:
    widths: list[Tensor | None] = []
    units = 0
    for squares in mean_squares:
        if squares is not None:
            layer = squares.mean(tuple(range(1, squares.ndim)), keepdim=True)
            per_unit = squares[0].numel() <= min(MOST_UNITS, MOST_UNITS_IN_ALL - units)
            units += per_unit * squares[0].numel()
            # A few corners may all but miss a unit, so each takes a little from its layer.
            squares = (squares.lerp(layer, 0.05) if per_unit else layer).sqrt_().clamp_(min=1e-12)
        widths.append(squares)
    return widths


def _works(source: GradientSource, images: Tensor, softening: Softening) -> bool:
    """A checkpointed block is computed again in the backward pass, where nothing softens it."""
    try:
        with seeded(images.device, "softening"), disable_saved_tensors_hooks("checkpointed"):
            source.runner.gradients(images[:1], lambda logits, _: logits[:, :1], softening.take(slice(1)).at(0))
    except RuntimeError:  # A failure that is the model's own comes back with the true gradient.
        return False
    return True
