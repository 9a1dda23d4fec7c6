"""torchvision's classification sets, by name."""

import contextlib
import inspect
import io
from collections.abc import Mapping, Sequence
from numbers import Integral
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image, ImageOps

from tracenorm.errors import InputError
from tracenorm.models.settings import image_size
from tracenorm.models.sources import explained

MOST_BYTES = 2**32
"""Of a split that comes as files, since it is decoded into memory."""
_SPLIT_NAMES = {"train": ("train", "trainval", "train-standard"), "test": ("test", "val")}


class Split(NamedTuple):
    images: np.ndarray
    labels: np.ndarray
    class_names: Sequence[str] | None


def dataset_class(name: str) -> Any:
    from torchvision import datasets

    found = {known.lower(): getattr(datasets, known) for known in datasets.__all__}.get(str(name).lower())
    if not inspect.isclass(found) or "download" not in _parameters(found):
        raise InputError(
            f"There is no data set {name}; choose mnist5k, mnist, cifar10, cifar100, imagenet, folder or npz, "
            "or one that torchvision can download, as data=torchvision data.name=FashionMNIST."
        )
    return found


def has_splits(dataset: Any) -> bool:
    return not _parameters(dataset).isdisjoint(("train", "split"))


def read_split(dataset: Any, config: Mapping[str, Any], split: str) -> Split:
    name, root = config["name"], config["root"]
    remedy = "check the network, or set data.root; give any arguments that it needs as +data.options.NAME=VALUE"
    with explained(f"{name} is not in {root} and could not be downloaded", remedy):
        opened = _opened(dataset, Path(root), split, dict(config.get("options") or {}))
    image, label = opened[0]
    if not (isinstance(image, Image.Image) and isinstance(label, Integral)):
        raise InputError(f"{name} does not give one class for each image; choose a classification set.")
    names = [str(each) for each in getattr(opened, "classes", ())] or None
    labels = np.asarray(getattr(opened, "targets", getattr(opened, "labels", ())))
    if getattr(getattr(opened, "data", None), "ndim", 0) >= 3 and labels.ndim == 1 and len(labels):
        return Split(np.asarray(opened.data), labels, names)
    return Split(*_decoded(opened, name, image_size("data.size", config.get("size"))), names)


def _parameters(dataset: Any) -> set[str]:
    """With those of the base classes, if it passes keywords on to them."""
    own = inspect.signature(dataset).parameters
    return set(own) | (_parameters(dataset.__base__) if "kwargs" in own and dataset.__base__ else set())


def _opened(dataset: Any, root: Path, split: str, options: dict[str, Any]) -> Any:
    parameters = _parameters(dataset)
    if "train" in parameters or "split" not in parameters:
        return _downloaded(dataset, root, options | ({"train": split == "train"} if "train" in parameters else {}))
    *names, last = _SPLIT_NAMES[split]
    for name in names:
        with contextlib.suppress(ValueError):  # The sets differ in what they call their splits.
            return _downloaded(dataset, root, options | {"split": name})
    return _downloaded(dataset, root, options | {"split": last})


def _downloaded(dataset: Any, root: Path, options: dict[str, Any]) -> Any:
    from filelock import FileLock

    try:
        return dataset(str(root), **options)
    except Exception:  # absent, or still being written by another job of the sweep
        root.mkdir(parents=True, exist_ok=True)
        with FileLock(root / f".{dataset.__name__.lower()}.lock"), contextlib.redirect_stdout(io.StringIO()):
            return dataset(str(root), download=True, **options)


def _decoded(opened: Any, name: str, size: tuple[int, int] | None) -> tuple[np.ndarray, np.ndarray]:
    height, width = size or opened[0][0].size[::-1]
    if len(opened) * height * width * 3 > MOST_BYTES:
        raise InputError(
            f"{name} at {height} x {width} pixels is past the limit of {MOST_BYTES >> 30} GB; "
            "lower data.size, or read its files as they are needed with data=folder."
        )
    images, labels = np.empty((len(opened), height, width, 3), np.uint8), np.empty(len(opened), np.int64)
    for index in range(len(opened)):
        image, labels[index] = opened[index]
        if size is None and image.size != (width, height):
            raise InputError(f"The images of {name} differ in size; set data.size, such as data.size=64.")
        images[index] = ImageOps.fit(image.convert("RGB"), (width, height), Image.Resampling.BILINEAR)
    return images, labels
