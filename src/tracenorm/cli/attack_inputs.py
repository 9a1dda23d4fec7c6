"""From `checkpoint=`, `model=` and `data=` to the models that are attacked, each with its data."""

import json
import re
from collections.abc import Mapping
from functools import cache, lru_cache
from pathlib import Path
from typing import Any

from tracenorm.data import ImageData, prepare
from tracenorm.errors import InputError
from tracenorm.models.build import Model
from tracenorm.models.checkpoint import read_header
from tracenorm.models.sources import by_name

_SUFFIXES = (".ckpt", ".pt", ".pth", ".pth.tar", ".th", ".safetensors")


def expand(given: Any) -> list[str]:
    """Files and named models, from one or a list of files, named models and folders."""
    names = []
    for entry in map(str, given if isinstance(given, list) else [given]):
        folder = Path(entry).expanduser()
        names += _checkpoints_in(folder) if entry and folder.is_dir() else [entry]
    return list(dict.fromkeys(names))


def _checkpoints_in(folder: Path) -> list[str]:
    found = []
    for path in folder.rglob("*"):
        parts = path.relative_to(folder).parts
        stray = any(part.startswith(".") or part in ("wandb", "__MACOSX") for part in parts)
        # A training run counts once, by its best weights.
        second_best = len(parts) > 1 and path.name == "last.ckpt" and path.with_name("best.ckpt").exists()
        if path.name.lower().endswith(_SUFFIXES) and path.is_file() and not stray and not second_best:
            found.append(str(path))
    if not found:
        raise InputError(
            f"There is no {', '.join(_SUFFIXES)} file in {folder}; give a checkpoint or a training folder."
        )
    return sorted(found, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(12), name))


class Loader:
    """Loads models on demand and keeps the last `keep`, so that a folder of checkpoints need not fit in memory."""

    def __init__(self, model: Mapping[str, Any] | None, data: Mapping[str, Any], keep: int) -> None:
        self._model, self._data = model, data
        self._data_config = cache(self._read_data_config)
        self._prepare = lru_cache(keep)(self._prepare_now)

    def load(self, name: str | None, like: str | None = None) -> tuple[Model, ImageData]:
        """The model `name` (None: `model=` alone) with its data, or with the data of the model `like`."""
        return self._prepare(name, json.dumps(self._data_config(like or name)))

    def _read_data_config(self, name: str | None) -> dict[str, Any]:
        if "name" in self._data:
            return dict(self._data)
        header = None if name is None or by_name(name) else read_header(name)
        if header is None:
            raise InputError(
                f"{name or 'The model'} does not say which images it classifies; give data=NAME, "
                "such as data=cifar10, or data=folder data.path=FOLDER."
            )
        config = header["data"]
        moved = {key: value for key, value in self._data.items() if value is not None}
        if unused := sorted(moved.keys() - config.keys()):
            raise InputError(f"data.{unused[0]} means nothing to data={config.get('name')}; choose the data=NAME too.")
        return config | moved

    def _prepare_now(self, name: str | None, data_config: str) -> tuple[Model, ImageData]:
        if pretrained := by_name(name):
            return prepare(pretrained, json.loads(data_config))
        return prepare(self._model, json.loads(data_config), name)
