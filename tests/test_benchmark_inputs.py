"""Without the reference folder, the benchmarks download their data and train their models."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

from benchmarks import data, inputs


@pytest.fixture(autouse=True)
def downloads(tmp_path, monkeypatch):
    """An empty cache, and made-up images in place of torchvision's downloads."""

    def cifar10(root, train, download):
        pixels = np.random.default_rng(train).integers(0, 256, (100 if train else 10, 32, 32, 3), np.uint8)
        return SimpleNamespace(data=pixels, targets=[number % 10 for number in range(len(pixels))])

    def imagenette(root, split, size, download):
        for wordnet_id, mode in (("n01440764", "RGB"), ("n03888257", "L")):
            (folder := root / "imagenette2-320" / split / wordnet_id).mkdir(parents=True)
            Image.new(mode, (40, 30)).save(folder / f"{wordnet_id}_1.JPEG")

    mocks = SimpleNamespace(MNIST=lambda root, download: None, CIFAR10=cifar10, Imagenette=imagenette)
    monkeypatch.setattr(data, "datasets", mocks)
    for module in (data, inputs):
        monkeypatch.setattr(module, "CACHE", tmp_path)
        monkeypatch.setattr(module, "REFERENCE", None)
    for module, name in ((data, "unpacked"), (data, "test_set"), (inputs, "build")):
        monkeypatch.setattr(module, name, getattr(module, name).__wrapped__)


def test_a_stand_in_is_trained_once_on_the_downloaded_images(tmp_path, monkeypatch):
    monkeypatch.setattr(inputs, "STAND_IN_LENGTH", ["trainer.max_epochs=1", "trainer.limit_val_batches=0"])
    images = data.test_set("cifar10")[0] / 255
    first = inputs.build("stand-in:cifar10_resnet4b_robust")(images)
    (checkpoint,) = tmp_path.rglob("best.ckpt")
    written = checkpoint.stat().st_mtime_ns
    assert first.shape == (10, 10) and torch.equal(inputs.build("stand-in:cifar10_resnet4b_robust")(images), first)
    assert checkpoint.stat().st_mtime_ns == written


def test_imagenettes_photos_get_imagenets_classes():
    pixels, labels = data.test_set("photos")
    assert pixels.shape == (2, 3, 224, 224) and sorted(labels.tolist()) == [0, 701]  # tench and parachute
