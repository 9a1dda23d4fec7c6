"""Short digests that tell apart the users' own balls, masks and functions, and repeat in every process."""

from collections.abc import Iterator, Mapping
from functools import partial
from types import CodeType, FunctionType, MethodType, ModuleType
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
    if isinstance(value, Tensor):
        yield value.detach().cpu().contiguous().flatten().view(torch.uint8).numpy().tobytes()
    elif isinstance(value, np.ndarray):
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
        return [value.__code__, value.__defaults__, value.__kwdefaults__, *captured]
    if isinstance(value, MethodType):
        return [value.__func__, value.__self__]
    if isinstance(value, partial):
        return [value.func, value.args, value.keywords]
    if hasattr(value, "__dict__") and not isinstance(value, type | ModuleType):
        methods = [each for each in vars(type(value)).values() if isinstance(each, FunctionType)]
        return [type(value).__name__, vars(value), *methods]
    return None
