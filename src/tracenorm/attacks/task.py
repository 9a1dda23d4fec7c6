"""The checked inputs of one call."""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from tracenorm.attacks import losses
from tracenorm.errors import InputError

ROUNDING = 1e-6
"""How far outside [0, 1] a pixel may lie after it was normalised and restored."""


@dataclass(frozen=True)
class Task:
    images: Tensor
    labels: Tensor
    goals: Tensor
    """The classes to leave or, if `targeted`, to reach."""
    targeted: bool
    indices: Tensor
    references: Tensor
    """What the loss receives: the goals or, in training, (N, classes) probabilities."""

    def take(self, rows: Tensor | slice, device: torch.device | None = None) -> "Task":
        names = ("images", "labels", "goals", "indices", "references")
        return replace(self, **{name: getattr(self, name)[rows].to(device) for name in names})

    def met(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Whether these logits meet the attack's goal."""
        return (logits.argmax(1).to(self.goals.device) == self.goals[rows]) == self.targeted

    def margin(self, logits: Tensor, rows: Tensor | slice = slice(None)) -> Tensor:
        """Positive where the goal is met."""
        margins = losses.margin(logits, self.goals[rows].to(logits.device))
        return (-margins if self.targeted else margins).nan_to_num(-torch.inf)

    def check_classes(self, logits: Tensor) -> None:
        if logits.isnan().any():
            raise InputError("The model returns NaN on clean images; check its weights and its normalisation.")
        count = logits.shape[1]
        for name, classes in (("label", self.labels), ("target", self.goals)):
            if (wrong := classes[(classes < 0) | (classes >= count)]).numel():
                raise InputError(f"The {name} {int(wrong[0])} is out of range; the model has classes 0 to {count - 1}.")


def checked_task(images: Tensor, labels: Any, targets: Any, indices: Any) -> Task:
    if not isinstance(images, Tensor) or images.ndim != 4 or 0 in images.shape[1:]:
        found = f"have shape {tuple(images.shape)}" if isinstance(images, Tensor) else f"are a {type(images).__name__}"
        raise InputError(f"The images {found}; give a tensor of shape (N, C, H, W).")
    if not images.is_floating_point():
        raise InputError(f"The images are {images.dtype}; give floats in [0, 1] (divide bytes by 255).")
    low, high = 0.0, 1.0
    if len(images):
        low, high = (float(end) for end in images.detach().aminmax())
        if low != low or high != high:
            raise InputError("The images have NaN pixels; remove or repair those images.")
        if low < -ROUNDING or high > 1 + ROUNDING:
            raise InputError(f"Pixels range from {low:.3g} to {high:.3g}; give [0, 1] and normalise inside the model.")

    def numbers(name: str, values: Any) -> Tensor:
        values = torch.as_tensor(values, device=images.device)
        if name == "targets" and values.ndim == 0:
            values = values.expand(len(images))
        if values.shape != (len(images),) or (values != values.long()).any():
            found = f"{values.dtype} of shape {tuple(values.shape)}"
            raise InputError(f"The {name} are {found}; give one whole number for each of the {len(images)} images.")
        return values.long().clone()

    labels = numbers("labels", labels)
    goals = labels if targets is None else numbers("targets", targets)
    # Nothing writes to a task's images, so they can be the caller's own.
    copied = low < 0 or high > 1 or images.is_inference()
    return Task(
        images=(images.clamp(0, 1) if copied else images).detach().contiguous(),
        labels=labels,
        goals=goals,
        references=goals,
        targeted=targets is not None,
        indices=torch.arange(len(images), device=images.device) if indices is None else numbers("indices", indices),
    )
