"""How robust is this image classifier, really?

Names load on first use, so that importing the package (which Hydra does for `--help`) does not import torch.
Editors and type checkers read them from `__init__.pyi`, which is also the list of what loads.
"""

import ast
from importlib import import_module
from importlib.resources import files
from typing import Any

__version__ = "0.1.0"

_HOMES = {
    alias.name: str(line.module)
    for line in ast.parse(files(__name__).joinpath("__init__.pyi").read_bytes()).body
    if isinstance(line, ast.ImportFrom)
    for alias in line.names
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'tracenorm' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return __all__
