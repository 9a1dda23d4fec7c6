"""The benchmarks' images: from the folder that TRACENORM_DATA names, or else downloaded by torchvision."""

import csv
import os
import runpy
import shutil
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torchvision import datasets, io
from torchvision.transforms.v2.functional import resize

from tracenorm.files import atomic_write

CACHE = Path(__file__).parent / "cache"
REFERENCE = Path(folder).resolve() if (folder := os.environ.get("TRACENORM_DATA")) else None
PHOTOS = 100


@cache
def unpacked() -> Path:
    """A folder that holds MNIST/raw and cifar10.npz."""
    if (CACHE / "cifar10.npz").exists():
        return CACHE
    if REFERENCE:
        runpy.run_path(str(REFERENCE / "unpack"))["main"](CACHE)
        return CACHE
    datasets.MNIST(CACHE, download=True)
    train, test = (datasets.CIFAR10(CACHE, train=train, download=True) for train in (True, False))
    with atomic_write(CACHE / "cifar10.npz") as file:
        np.savez(file, x_train=train.data, y_train=train.targets, x_test=test.data, y_test=test.targets)
    return CACHE


def settings(data: str) -> list[str]:
    """What tells the command line where "mnist" or "cifar10" lies."""
    place = f"root='{unpacked()}'" if data == "mnist" else f"path='{unpacked() / 'cifar10.npz'}'"
    return [f"data={data}", f"data.{place}"]


def photos() -> Path:
    """A folder of photos, with their ImageNet classes in labels.csv."""
    folder = (REFERENCE or CACHE) / "photos"
    if not REFERENCE and not (folder / "labels.csv").exists():
        _draw_from_imagenette(folder)
    return folder


def _draw_from_imagenette(folder: Path) -> None:
    from timm.data import ImageNetInfo

    datasets.Imagenette(CACHE, "val", "320px", download=True)
    paths, classes = sorted(CACHE.glob("imagenette2-320/val/*/*.JPEG")), ImageNetInfo().label_names()
    folder.mkdir(exist_ok=True)
    lines = ["file,label"]
    for path in np.random.default_rng(0).permutation(paths)[:PHOTOS]:
        shutil.copy(path, folder)
        lines.append(f"{path.name},{classes.index(path.parent.name)}")
    (folder / "labels.csv").write_text("\n".join(lines))


def photo_labels() -> dict[Path, int]:
    rows = csv.DictReader((photos() / "labels.csv").read_text().splitlines())
    return {photos() / row["file"]: int(row["label"]) for row in rows}


@cache
def test_set(data: str) -> tuple[Tensor, Tensor]:
    """Bytes of shape (N, C, H, W), and labels."""
    if data == "mnist":
        digits = datasets.MNIST(unpacked(), train=False)
        return digits.data[:, None], digits.targets
    if data == "cifar10":
        arrays = np.load(unpacked() / "cifar10.npz")
        return torch.from_numpy(arrays["x_test"]).permute(0, 3, 1, 2).contiguous(), torch.from_numpy(arrays["y_test"])
    labels = photo_labels()
    pixels = [resize(io.decode_image(path, "RGB"), [224, 224]) for path in labels]
    return torch.stack(pixels).contiguous(), torch.tensor(list(labels.values()))
