"""The user's own network, from a function that returns it."""

import inspect
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from torch import nn

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape
from tracenorm.models.sources.network import Network, explained

_CLASS_COUNTS = ("classes", "num_classes", "n_classes")


def from_factory(settings: Mapping[str, Any], shape: Shape, classes: int | None) -> Network:
    """Call the factory with `args`, and with the class count and the channels or shape if it asks for them."""
    factory = settings.get("factory")
    if not callable(factory):
        factory = _imported(str(factory))
    with explained(f"model.factory={settings['factory']} failed", "it must return the model; model.args go to it"):
        offered: dict[str, Any] = {"shape": shape, "channels": shape[0], "in_channels": shape[0]}
        offered |= dict.fromkeys(_CLASS_COUNTS, settings["data_classes"])
        parameters = inspect.signature(factory).parameters
        args = {key: offered[key] for key, p in parameters.items() if key in offered and p.default is p.empty}
        args |= {key: classes for key in _CLASS_COUNTS if key in parameters and classes}
        module = factory(**args | dict(settings.get("args") or {}))
    if not isinstance(module, nn.Module):
        raise InputError(f"model.factory returned a {type(module).__name__}; return a torch.nn.Module.")
    return Network(module)


def _imported(name: str) -> Any:
    # An installed program, unlike a script, does not have the working directory on its path.
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    with explained(f"model.factory={name} cannot be imported", "give module.function, from this directory"):
        if ":" in name:
            return pkgutil.resolve_name(name)
        # The last part is an attribute even where a module shares its name, as torchvision.models.googlenet does.
        owner, _, attribute = name.rpartition(".")
        return getattr(pkgutil.resolve_name(owner), attribute)
