"""The blind-spot attack (Zhang et al. 2019): attack images that lie just off the training distribution."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from math import isfinite
from typing import Any

import torch
from torch import Tensor

from tracenorm.attacks.auto import Auto
from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.problem import checked_images
from tracenorm.attacks.loop.result import Result
from tracenorm.errors import InputError
from tracenorm.runtime import ReferenceModel
from tracenorm.runtime.adapter import Model


@dataclass(frozen=True, eq=False)
class BlindSpot:
    """Another attack, around x' = clip(scale (x - 0.5) + 0.5 + shift).

    `clean_correct` and `distance` refer to x', and `extras["strict_success"]` is the success at `scale` times the
    radius. `eps`, `seed`, `loss` and `early_stop`, if given, replace the inner attack's.

    Args:
        attack: The inner attack. By default it is `Auto` in Linf.
        scale: The factor on the contrast.
        shift: The change of brightness.
    """

    attack: Any = None
    scale: float = 0.9
    shift: float = 0.0
    _: KW_ONLY
    eps: Any = None
    seed: int | None = None
    loss: Any = None
    early_stop: bool | None = None

    def __post_init__(self) -> None:
        if not (self.scale > 0 and isfinite(self.scale + self.shift)):
            raise InputError(f"scale={self.scale}, shift={self.shift} are not usable; try scale=0.9 and shift=0.05.")
        if not isinstance(self.attack, Attack | None):
            raise InputError(f"BlindSpot's attack is {self.attack!r}; give an attack, or a radius as eps=.")
        shared = ("eps", "seed", "loss", "early_stop")
        given = {name: getattr(self, name) for name in shared if getattr(self, name) is not None}
        inner = replace(Auto(self.eps) if self.attack is None else self.attack, **given)
        vars(self).update({name: getattr(inner, name) for name in shared}, attack=inner)

    @property
    def minimal(self) -> bool:
        return self.attack.minimal

    @property
    def stops_early(self) -> bool:
        return self.attack.stops_early

    def describe(self) -> dict[str, Any]:
        inner = self.attack.describe()
        norm = f"{inner['norm']}-blindspot({self.scale:g},{self.shift:g})"
        return inner | {"norm": norm, "inner": type(self.attack).__name__, "scale": self.scale, "shift": self.shift}

    def shifted(self, images: Tensor) -> Tensor:
        with torch.inference_mode(False):
            return (self.scale * (checked_images(images) - 0.5) + 0.5 + self.shift).clamp(0, 1)

    def __call__(
        self, model: Model | ReferenceModel, images: Tensor, labels: Any, targets: Any = None, indices: Any = None
    ) -> Result:
        return self.curve(model, images, labels, [self.eps], targets, indices)[0]

    def curve(
        self,
        model: Model | ReferenceModel,
        images: Tensor,
        labels: Any,
        radii: Sequence[Any],
        targets: Any = None,
        indices: Any = None,
    ) -> list[Result]:
        radii = [replace(self.attack, eps=eps).eps for eps in radii]
        strict = [None if eps is None else self.scale * eps for eps in radii]
        results = self.attack.curve(model, self.shifted(images), labels, radii + strict, targets, indices)
        pairs = zip(results[: len(radii)], results[len(radii) :], strict=True)
        return [
            replace(result, extras=result.extras | {"strict_success": stricter.success}) for result, stricter in pairs
        ]

    def perturb(self, model: Model | ReferenceModel, images: Tensor, labels: Any, targets: Any = None) -> Tensor:
        return self.attack.perturb(model, self.shifted(images), labels, targets)


def unwrapped(attack: Attack | BlindSpot, images: Tensor) -> tuple[Attack, Tensor]:
    """The attack that searches, and the images that its balls lie around."""
    return (attack.attack, attack.shifted(images)) if isinstance(attack, BlindSpot) else (attack, images)
