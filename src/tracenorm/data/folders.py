"""A folder of image files: its splits, and the labels that its subfolders or its table give."""

import os
import unicodedata
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tracenorm.data.images import FileSet
from tracenorm.data.table import read_table
from tracenorm.errors import InputError

# Formats that cannot be read are listed too, so that they are named and not passed over.
_SUFFIXES = (
    *(".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".avif", ".jp2"),
    *(".ppm", ".pgm", ".pbm", ".pnm", ".heic", ".heif", ".jxl", ".dng", ".dcm"),
)
_SYSTEM_NAMES = ("__macosx", "__pycache__", "@eadir", "$recycle.bin", "system volume information", "lost+found")
_SPLITS = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_SPLITS |= {"val": "val", "valid": "val", "validation": "val"}


class Folder:
    def __init__(self, root: Path, config: Mapping[str, Any]) -> None:
        if not root.is_dir():
            raise InputError(f"There is no folder {root}; check data.{'root' if 'root' in config else 'path'}.")
        self.root, self._labels = root, config.get("labels")
        splits = {_SPLITS[name.lower()]: name for name in _subfolders(root) if name.lower() in _SPLITS}
        # One such name among others is a class: a train beside a truck.
        others = (file.partition("/")[0] not in splits.values() for file in _images(root))
        is_split = len(splits) > 1 or config["name"] == "imagenet" or not any(others)
        self.splits = splits if is_split else {}
        if "val" in self.splits and "test" not in self.splits:
            self.splits["test"] = self.splits.pop("val")
        self.classes_are_folders = False

    def class_folders(self) -> set[str]:
        return {_nfc(name) for split in self.splits.values() or [""] for name in _subfolders(self.root / split)}

    def open(self, split: str | None) -> FileSet:
        """One of `splits`, or with None the whole folder. Images are in the order of their paths."""
        folder = self.root / self.splits[split] if split else self.root
        table = self._table(folder)
        base = folder if table is None or table.parent == folder else self.root
        files = sorted(_images(base), key=lambda file: _nfc(file).split("/"))
        rows = read_table(table, files) if table and files else None
        if rows is not None:
            within = "" if base == folder else f"{folder.name}/"
            files = [file for file in files if file in rows and file.startswith(within)]
        if not files:
            raise InputError(f"{folder} holds no {'listed ' * bool(rows)}images; give a folder of PNG or JPEG files.")
        images = FileSet(base, files)
        if rows is not None:
            images.written = np.array([rows[file][0] for file in files])
            if all(rows[file][1] for file in files):
                images.written_targets = np.array([rows[file][1] for file in files])
        elif self._labels is not False and any("/" in file for file in files):
            if loose := [file for file in files if "/" not in file]:
                raise InputError(f"{base / loose[0]} is in no class folder; move it, or set data.labels.")
            images.written = np.array([_nfc(file.partition("/")[0]) for file in files])
            self.classes_are_folders = True
        return images

    def _table(self, folder: Path) -> Path | None:
        if self._labels is False:
            return None
        if self._labels is not None:
            named = Path(str(self._labels)).expanduser()
            return next((path for path in (folder / named, self.root / named) if path.is_file()), named)
        beside = (path for place in (folder, self.root) for path in sorted(place.glob("[Ll][Aa][Bb]*")))
        return next((path for path in beside if path.name.lower() in ("labels.csv", "labels.tsv")), None)


def _nfc(name: str) -> str:
    """macOS spells accents apart from their letters, which would change the sorted order."""
    return unicodedata.normalize("NFC", name)


def _entries(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return [entry for entry in entries if entry.name[0] != "." and entry.name.lower() not in _SYSTEM_NAMES]
    except OSError as error:
        raise InputError(f"{folder} cannot be listed ({error.strerror}); check its permissions.") from None


def _subfolders(folder: Path) -> list[str]:
    return sorted(entry.name for entry in _entries(folder) if entry.is_dir())


def _images(folder: Path, prefix: str = "", above: tuple[Path, ...] = ()) -> Iterator[str]:
    """The paths within `folder` of its images, following links unless they lead back up."""
    if (real := folder.resolve()) in above:
        return
    for entry in _entries(folder):
        if entry.is_dir():
            yield from _images(Path(entry.path), f"{prefix}{entry.name}/", (*above, real))
        elif entry.name.lower().endswith(_SUFFIXES):
            yield prefix + entry.name
