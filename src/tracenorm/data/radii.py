"""Default radii for the user's own images, which follow the model."""

from collections.abc import Mapping
from typing import Any

from tracenorm.errors import InputError
from tracenorm.models.build import Model
from tracenorm.models.sources import LIBRARIES

CIFAR = {"eps": {"linf": "8/255", "l2": 0.5, "nuclear": 1.0}, "step_size": "2/255"}
IMAGENET = {"eps": {"linf": "4/255", "l2": 3.0, "nuclear": 5.0}, "step_size": "1/255"}


def with_radii(config: Mapping[str, Any], model: Model, header: Mapping[str, Any] | None) -> dict[str, Any]:
    """The data config, with the checkpoint's, else ImageNet's or CIFAR's, `eps` and `step_size` where it has none."""
    if config["name"] not in ("folder", "npz"):
        return dict(config)
    radii: dict[str, Any] = {}
    step_size = None
    for source in (IMAGENET if _is_imagenets(model) else CIFAR, header["data"] if header else {}, config):
        given = source.get("eps") or {}
        if not isinstance(given, Mapping):
            raise InputError(f"data.eps={given} names no norm; give data.eps.linf=RADIUS, or l2 or nuclear.")
        radii |= {norm: radius for norm, radius in given.items() if radius is not None}
        step_size = step_size if source.get("step_size") is None else source["step_size"]
    return {**config, "eps": radii, "step_size": step_size}


def _is_imagenets(model: Model) -> bool:
    """TensorFlow's ImageNet models have a background class, and libraries also offer the 21,000-class ones."""
    return model.classes in (1000, 1001) or (model.settings["source"] in LIBRARIES and model.classes > 1000)
