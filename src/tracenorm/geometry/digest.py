"""Short digests that tell apart the users' own balls, masks and functions, and repeat in every process."""

from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MemberDescriptorType, MethodType, ModuleType
from zlib import crc32

import numpy as np
import torch
from torch import Tensor


def digest(value: object) -> str:
    checksum = 0
    for part in _parts(value, {}):
        checksum = crc32(part, checksum)
    return f"#{checksum:08x}"


def _parts(value: object, seen: dict[int, object]) -> Iterator[bytes]:
    if isinstance(value, Tensor | np.ndarray):
        yield repr(tuple(value.shape)).encode()
        if isinstance(value, Tensor):
            value = value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy()
        yield value.tobytes()
    elif (members := _members(value)) is None:
        # The default repr holds an address, which differs between runs.
        yield repr(value).partition(" at 0x")[0].encode()
    elif id(value) not in seen:
        seen[id(value)] = value
        for member in members:
            yield from _parts(member, seen)


def _members(value: object) -> list[object] | None:
    """What a container, a function or an object is made of; None for a plain value."""
    if isinstance(value, Mapping):
        return [*value.keys(), *value.values()]
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, set | frozenset):
        return sorted(value, key=repr)
    if isinstance(value, CodeType):
        return [value.co_code, value.co_consts, value.co_names]
    if isinstance(value, FunctionType):
        captured = [cell.cell_contents for cell in value.__closure__ or ()]
        named = (value.__globals__.get(name) for name in value.__code__.co_names)
        constants = [each for each in named if isinstance(each, int | float | str | tuple | Tensor | np.ndarray)]
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *captured, *constants]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if hasattr(value, "__dict__") and not isinstance(value, type | ModuleType):
        return [type(value).__name__, vars(value), *_declared(value)]
    return None


def _declared(value: object) -> Iterator[object]:
    """The methods, constants and slots that the user's own classes give an object."""
    for kind in type(value).__mro__:
        if kind.__module__.partition(".")[0] not in ("builtins", "torch", "tracenorm"):
            for name, member in vars(kind).items():
                if isinstance(member, property | staticmethod | classmethod):
                    yield member.fget if isinstance(member, property) else member.__func__
                elif isinstance(member, FunctionType) or not name.startswith(("__", "_abc")):
                    yield getattr(value, name, None) if isinstance(member, MemberDescriptorType) else member
