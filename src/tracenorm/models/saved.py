"""Reading a checkpoint or a weights file without running code from it."""

import pickle
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from tracenorm.errors import InputError

VERSION = 1
_HEADER_PARTS = ("model", "defense", "data", "info")


@dataclass(frozen=True)
class Saved:
    path: Path
    content: dict[str, Any]
    header: dict[str, Any] | None  # None for weights that this package did not write


def read_saved(path: str | Path) -> Saved:
    path = Path(path).expanduser()
    if not path.is_file():
        raise InputError(f"There is no file {path}; give the path of a checkpoint or of a weights file.")
    content = _read(path)
    if not isinstance(content, dict):
        raise InputError(f"{path} holds a {type(content).__name__}, not weights; save model.state_dict() instead.")
    header = content.get("tracenorm")
    if header is not None:
        version = header.get("version") if isinstance(header, dict) else None
        if isinstance(version, int) and version > VERSION:
            raise InputError(f"{path} has checkpoint format {version}, newer than {VERSION}; upgrade tracenorm.")
        if version != VERSION or not all(isinstance(header.get(part), dict) for part in _HEADER_PARTS):
            raise InputError(f"{path} has a damaged description; copy the file again, or train again.")
    return Saved(path, content, header)


def _read(path: Path) -> object:
    warned: list[warnings.WarningMessage] = []
    try:
        if path.suffix.lower() == ".safetensors":
            from safetensors.torch import load_file

            return load_file(path)
        # torch warns of pickle protocols and TorchScript just before it fails; the errors below say it all.
        with warnings.catch_warnings(record=True, action="always") as warned:
            return torch.load(path, map_location="cpu", weights_only=True)
    except PermissionError:
        raise InputError(f"{path} may not be read; check its permissions.") from None
    except Exception as error:  # A damaged file fails in the unpickler with almost any type of error.
        if protocol := re.search(r"pickle protocol ([45])\b", " ".join(str(each.message) for each in warned)):
            raise InputError(
                f"{path} was saved with pickle protocol {protocol[1]}, which torch's safe loader cannot read; if you "
                "trust it, open it with torch.load(path, weights_only=False) and torch.save the state dict as it is."
            ) from None
        code = re.search(r"GLOBAL ([\w.]+)", str(error)) if isinstance(error, pickle.UnpicklingError) else None
        if code:
            raise InputError(
                f"{path} needs pickle code ({code[1]}), which is never run; if you trust it, open it with "
                "torch.load(path, weights_only=False) and torch.save the model's state dict alone."
            ) from None
        if "TorchScript" in str(error):
            raise InputError(
                f"{path} is a TorchScript program; if you trust it, return torch.jit.load(path) from a model.factory."
            ) from None
        raise InputError(f"{path} is truncated or is no PyTorch or safetensors file; copy it again.") from error
