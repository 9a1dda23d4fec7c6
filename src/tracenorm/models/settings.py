"""Reading the settings that models and data sets share, as users type them."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tracenorm.errors import InputError

MAX_SIDE = 8192


def image_size(name: str, value: Any) -> tuple[int, int] | None:
    """(height, width) from one number or two."""
    if value is None:
        return None
    sides = list(value) if isinstance(value, list | tuple) else [value]
    if len(sides) not in (1, 2) or not all(isinstance(side, int) and 1 <= side <= MAX_SIDE for side in sides):
        raise InputError(f"{name}={value} is no image size; give 224 or [height,width], each at most {MAX_SIDE}.")
    return sides[0], sides[-1]


def per_channel(name: str, value: Any, channels: int) -> list[float]:
    """A mean or a deviation: one number for all channels, or one for each."""
    numbers = list(value) if isinstance(value, list | tuple) else [value]
    least = 0 if name == "std" else -math.inf
    if len(numbers) not in (1, channels) or not all(isinstance(x, int | float) and least < x <= 1 for x in numbers):
        raise InputError(
            f"{name}={value} does not suit {channels}-channel images in [0, 1]; "
            "give one number or one a channel, each at most 1, and a std above 0."
        )
    return [float(number) for number in numbers]


def class_list(name: str, value: str | Sequence[Any] | None) -> tuple[str, ...] | None:
    """Class names in the order of the model's outputs, from a list or from a text file with one name a line."""
    if value is None:
        return None
    if not isinstance(value, list | tuple):
        try:
            value = Path(str(value)).expanduser().read_text(encoding="utf-8-sig").splitlines()
        except (OSError, UnicodeError):
            raise InputError(f"{name}={value} is no UTF-8 text file; give one, or a list such as [cat,dog].") from None
    return tuple(str(item).strip() for item in value if str(item).strip())
