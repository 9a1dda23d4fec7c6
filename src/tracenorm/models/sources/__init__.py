"""Where a network comes from: the built-in table, the user's factory, or a library."""

from collections.abc import Callable, Mapping
from typing import Any

from tracenorm.models.architectures.layers import Shape
from tracenorm.models.sources.builtin import from_builtin
from tracenorm.models.sources.factory import from_factory
from tracenorm.models.sources.huggingface import from_huggingface
from tracenorm.models.sources.network import Network, explained
from tracenorm.models.sources.timm import from_timm
from tracenorm.models.sources.torchvision import from_torchvision

__all__ = ["LIBRARIES", "SOURCES", "Network", "by_name", "explained"]

Source = Callable[[Mapping[str, Any], Shape, int | None], Network]

LIBRARIES: dict[str, Source] = {"hf": from_huggingface, "timm": from_timm, "torchvision": from_torchvision}
SOURCES: dict[str, Source] = {"builtin": from_builtin, "custom": from_factory, **LIBRARIES}


def by_name(name: object) -> dict[str, Any] | None:
    """The settings of a pretrained model that is written as "LIBRARY:NAME"; None for anything else, such as a path."""
    library, colon, model = str(name).partition(":")
    return {"source": library, "name": model, "pretrained": True} if colon and library in LIBRARIES else None
