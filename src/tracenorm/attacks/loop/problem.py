"""The checked inputs of one call."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tracenorm.attacks.loop import losses
from tracenorm.errors import InputError
from tracenorm.geometry import Region, ThreatModel
from tracenorm.runtime.reference import predictions

ROUNDING = 1e-6
"""How far outside [0, 1] a pixel may lie after it was normalised and restored."""


@dataclass(frozen=True)
class Problem:
    images: Tensor
    labels: Tensor
    goals: Tensor
    """The classes to leave or, under a targeted threat, to reach."""
    indices: Tensor
    """The images' places in their data set."""
    threat: ThreatModel
    seed: int
    soft_labels: Tensor | None = None
    """In training, (N, classes) probabilities that the loss receives in place of the goals."""

    @staticmethod
    def checked(images: Tensor, labels: Any, targets: Any, indices: Any, threat: ThreatModel, seed: int) -> "Problem":
        images = checked_images(images)
        labels = _whole_numbers("labels", labels, images)
        if targets is not None and torch.as_tensor(targets).ndim == 0:
            targets = torch.as_tensor(targets).expand(len(images))
        goals = labels if targets is None else _whole_numbers("targets", targets, images)
        indices = _whole_numbers("indices", torch.arange(len(images)) if indices is None else indices, images)
        return Problem(images, labels, goals, indices, replace(threat, targeted=targets is not None), seed)

    @property
    def targeted(self) -> bool:
        return self.threat.targeted

    @property
    def targets(self) -> Tensor | None:
        return self.goals if self.targeted else None

    def region(self) -> Region:
        return self.threat.around(self.images, self.indices)

    def at(self, eps: float) -> "Problem":
        return replace(self, threat=replace(self.threat, eps=eps))

    def take(self, rows: Tensor | slice, device: torch.device | None = None) -> "Problem":
        tensors = {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}
        taken: dict[str, Any] = {name: value[rows].to(device or value.device) for name, value in tensors.items()}
        return replace(self, **taken)

    def is_success(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Whether these logits meet the attack's goal. NaN never does."""
        predicted = predictions(logits).to(self.goals.device)
        return ((predicted == self.goals[rows]) == self.targeted) & (predicted >= 0)

    def margin(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Positive where the goal is met."""
        margins = losses.margin(logits, self.goals[rows].to(logits.device))
        margins = -margins if self.targeted else margins
        return margins.nan_to_num(-torch.inf).where(logits.amax(1).isfinite(), -torch.inf)

    def check_classes(self, logits: Tensor) -> None:
        classes = torch.cat([self.labels, self.goals]).to(logits.device)
        unknown, lowest, highest = torch.stack([(predictions(logits) < 0).sum(), *classes.aminmax()]).tolist()
        if unknown:
            raise InputError("The model returns NaN on clean images; check its weights and its normalisation.")
        if lowest < 0 or highest >= logits.shape[1]:
            wrong = lowest if lowest < 0 else highest
            name = "label" if wrong in self.labels else "target"
            raise InputError(f"The {name} {wrong} is out of range; the model has classes 0 to {logits.shape[1] - 1}.")


def checked_images(images: Tensor) -> Tensor:
    if not isinstance(images, Tensor) or images.ndim != 4 or 0 in images.shape[1:]:
        found = f"have shape {tuple(images.shape)}" if isinstance(images, Tensor) else f"are a {type(images).__name__}"
        raise InputError(f"The images {found}; give a tensor of shape (N, C, H, W).")
    if not images.is_floating_point():
        raise InputError(f"The images are {images.dtype}; give floats in [0, 1] (divide bytes by 255).")
    low, high = torch.stack(images.detach().aminmax()).tolist() if len(images) else (0, 1)
    if low != low or high != high:
        raise InputError("The images have NaN pixels; remove or repair those images.")
    if low < -ROUNDING or high > 1 + ROUNDING:
        raise InputError(f"Pixels range from {low:.3g} to {high:.3g}; give [0, 1] and normalise inside the model.")
    # Nothing writes to a problem's images, so they can be the caller's own.
    with torch.inference_mode(False):
        copied = low < 0 or high > 1 or images.is_inference()
        return (images.clamp(0, 1) if copied else images).detach().contiguous()


def _whole_numbers(name: str, values: Any, images: Tensor) -> Tensor:
    with torch.inference_mode(False):
        values = torch.as_tensor(values)
        if values.shape != (len(images),) or (values.is_floating_point() and (values != values.long()).any()):
            found = f"{values.dtype} of shape {tuple(values.shape)}"
            raise InputError(f"The {name} are {found}; give one whole number for each of the {len(images)} images.")
        return values.long().to(images.device, copy=True)
