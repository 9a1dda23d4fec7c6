"""The built-in networks, sized from the data."""

import inspect
from collections.abc import Mapping
from typing import Any

from tracenorm.errors import InputError
from tracenorm.models.architectures import ARCHITECTURES
from tracenorm.models.architectures.layers import Shape
from tracenorm.models.sources.network import Network


def from_builtin(settings: Mapping[str, Any], shape: Shape, classes: int | None) -> Network:
    name = settings["name"]
    if name not in ARCHITECTURES:
        raise InputError(f"There is no built-in model {name}; choose one of {', '.join(ARCHITECTURES)}.")
    classes = classes or settings["data_classes"]
    if classes < 2:
        raise InputError(f"model={name} needs two classes or more; label the images, or set model.classes.")
    keywords = list(inspect.signature(ARCHITECTURES[name]).parameters)[2:]
    options = {key: settings[key] for key in keywords if settings.get(key) is not None}
    for key in options.keys() & {"width", "depth", "widen"}:
        if not isinstance(options[key], int) or not 1 <= options[key] <= 1024:
            raise InputError(f"model.{key}={options[key]} is out of range; give a whole number from 1 to 1024.")
    return Network(ARCHITECTURES[name](shape, classes, **options))
