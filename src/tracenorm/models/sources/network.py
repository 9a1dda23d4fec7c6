"""What a source of networks returns, and how its failures are told."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

from torch import nn

from tracenorm.errors import InputError


@dataclass(frozen=True)
class Network:
    module: nn.Module
    # The mean, std, size, crop, crop_mode and interpolation that a library's weights were trained with.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    # The names under which a library knows its outputs, such as WordNet ids and English words.
    vocabularies: tuple[tuple[str, ...], ...] = ()
    unused_keys: tuple[str, ...] = ()
    source: str = ""  # a digest of the user's own code, if that built it


@contextmanager
def explained(cause: str, remedy: str) -> Iterator[None]:
    """Turn a failure in other people's code into one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        detail = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{cause} ({type(error).__name__}: {detail}); {remedy}.") from error
