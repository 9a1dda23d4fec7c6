"""The user's own network, from a function that returns it."""

import inspect
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape
from tracenorm.models.code import source_digest
from tracenorm.models.sources.network import Network, explained
from tracenorm.runtime.adapter import as_module, set_mode

_CLASS_COUNTS = ("classes", "num_classes", "n_classes")


class FixedMode(nn.Module):
    """Holds an exported module, which raises when Lightning or a user calls `eval` on the model around it."""

    def __init__(self, module: nn.Module) -> None:
        super().__init__()
        self.module = module

    def forward(self, images: Tensor) -> Any:
        return self.module(images)

    def train(self, mode: bool = True) -> Self:
        self.training = mode
        set_mode(self.module, mode)
        return self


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
    if not callable(module) or inspect.isclass(module):
        raise InputError(f"model.factory returned a {type(module).__name__}; return a module or a function of images.")
    network = as_module(module)
    makers = (factory, module, *map(type, network.modules()))
    homes = {getattr(maker, "__module__", None) for maker in makers}
    if isinstance(settings["factory"], str):
        homes.add(settings["factory"].replace(":", "."))
    try:
        network.eval()
    except NotImplementedError:
        network = FixedMode(network)
    return Network(network, source=source_digest(home for home in homes if home))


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
