"""Opening the splits of each kind of data set."""

import hashlib
import zipfile
import zlib
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from tracenorm.data.arrays import ArraySet, npz_array
from tracenorm.data.folders import Folder
from tracenorm.data.images import FileSet
from tracenorm.data.sets import ImageSet
from tracenorm.data.torchvision_sets import Split, dataset_class, has_splits, read_split
from tracenorm.errors import InputError

_DIGITS = Path(__file__).parent / "digits" / "mnist5k.npz"


@dataclass(frozen=True)
class Source:
    """The splits that a job needs: "test", or "train" and those of "val" and "test" that there are."""

    splits: dict[str, ImageSet]
    classes_are_folders: bool = False
    class_folders: Collection[str] = ()
    held_out_of: str | None = None
    class_names: Sequence[str] | None = None


def open_source(config: Mapping[str, Any], training: bool, header: Mapping[str, Any] | None) -> Source:
    """`header` is the description of the checkpoint that will be tested on the data, if it has one."""
    name = config.get("name")
    if name in ("folder", "imagenet"):
        return _folder(config, training, header)
    if name == "mnist5k":
        return Source(_npz(_DIGITS, None, training))
    if name == "npz" or config.get("path"):
        return Source(_npz(Path(config["path"]), config.get("layout"), training))
    return _torchvision(config, training, header)


def hold_out(labels: np.ndarray, fraction: float) -> np.ndarray:
    """Mark this share of each class, and at least one image. The choice is the same for every seed and release."""
    # NumPy promises the stream of its legacy generator alone for all time.
    order = np.random.RandomState(0).permutation(len(labels))
    order = order[np.argsort(labels[order], kind="stable")]
    count = max(round(fraction * len(labels)), 1)
    marked = np.zeros(len(labels), bool)
    marked[order[(2 * np.arange(count) + 1) * len(labels) // (2 * count)]] = True
    return marked


def fraction(config: Mapping[str, Any], key: str, default: float) -> float:
    value = config.get(key, default)
    if not isinstance(value, int | float) or not 0 < value < 1:
        raise InputError(f"data.{key}={value} is no share of the images; give a number between 0 and 1.")
    return value


def _torchvision(config: Mapping[str, Any], training: bool, header: Mapping[str, Any] | None) -> Source:
    dataset, needed = dataset_class(config["name"]), ("train", "test")[not training :]
    if has_splits(dataset):
        parts = {split: read_split(dataset, config, split) for split in needed}
    else:
        images, labels, names = read_split(dataset, config, "test")
        trained_with = header["data"] if header and header["data"].get("name") == config["name"] else config
        test = hold_out(labels, fraction(trained_with, "test_fraction", 0.2))
        rows = {"train": ~test, "test": test}
        parts = {split: Split(images[rows[split]], labels[rows[split]], names) for split in needed}

    def as_set(part: Split) -> ImageSet:
        return ArraySet(config["name"], lambda: part.images, part.labels)

    return Source({split: as_set(part) for split, part in parts.items()}, class_names=parts["test"].class_names)


def _npz(path: Path, layout: str | None, training: bool) -> dict[str, ImageSet]:
    if not path.is_file():
        raise InputError(f"There is no file {path}; set data.path to an .npz file.")
    try:
        with zipfile.ZipFile(path) as archive:
            keys = {key.lower(): key for key in (name.removesuffix(".npy") for name in archive.namelist())}
            splits: dict[str, ImageSet] = {}
            for split in ("train", "val", "test") if training else ("test",):
                x, y = keys.get(f"x_{split}"), keys.get(f"y_{split}")
                if split == ("train" if training else "test") and not (x and y):
                    raise InputError(f"{path} holds {', '.join(keys.values())}; save x_{split} and y_{split} in it.")
                if x and y:
                    splits[split] = ArraySet(f"{x} in {path}", npz_array(archive, x), npz_array(archive, y)(), layout)
            return splits
    except InputError:
        raise
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, MemoryError, ValueError) as error:
        raise InputError(f"{path} is damaged or holds objects; save plain arrays with numpy.savez.") from error


def _folder(config: Mapping[str, Any], training: bool, header: Mapping[str, Any] | None) -> Source:
    folder = Folder(Path(config["root" if config["name"] == "imagenet" else "path"]), config)
    needed = "train" if training else "test"
    if (config["name"] == "imagenet" or "test" in folder.splits) and needed not in folder.splits:
        raise InputError(f"{folder.root} has no {'train' if training else 'val'} folder; add one, with its classes.")
    splits: dict[str, ImageSet] = {}
    held_out_of = None
    if "test" in folder.splits:
        splits = {split: folder.open(split) for split in (folder.splits if training else ["test"])}
    else:
        whole = folder.open("train" if folder.splits else None)
        labels = None if whole.written is None else whole.written.tolist()
        listing = hashlib.sha256(repr((whole.files, labels)).encode()).hexdigest()[:16]
        # A model that was trained on a part of this folder is tested on the rest alone.
        earlier, trained_with = (header["info"].get("held_out_of"), header["data"]) if header else (None, config)
        if whole.written is not None and (training or earlier == listing):
            test = hold_out(whole.written, fraction(trained_with, "test_fraction", 0.2))
            splits = {"test": _part(whole, test)} | ({"train": _part(whole, ~test)} if training else {})
            held_out_of = listing
        elif earlier and trained_with.get("path") == config["path"]:
            raise InputError(
                f"{folder.root} or its labels changed since the model was trained on a part of it, so its test images "
                "cannot be told from the others; restore it, or give a folder of new images."
            )
        else:
            splits = {needed: whole}
    return Source(splits, folder.classes_are_folders, folder.class_folders(), held_out_of)


def _part(whole: FileSet, chosen: np.ndarray) -> FileSet:
    part = FileSet(whole.root, [file for file, keep in zip(whole.files, chosen, strict=True) if keep])
    part.written = None if whole.written is None else whole.written[chosen]
    part.written_targets = None if whole.written_targets is None else whole.written_targets[chosen]
    return part
