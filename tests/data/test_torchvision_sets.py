import pickle
import struct

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets

from tracenorm.cli import attack, train
from tracenorm.data import prepare
from tracenorm.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (100, 32, 32, 3), np.uint8)


def opened(root, name, **settings):
    config = {"name": name, "root": root, **settings}
    return prepare({"name": "resnet18", "width": 2}, config, training=True)[1]


def test_a_set_is_found_by_its_name_in_any_letter_case(tmp_path):
    raw = tmp_path / "FashionMNIST/raw"
    raw.mkdir(parents=True)
    for split, pixels in (("train", PIXELS[:60, :, :, 0]), ("t10k", PIXELS[60:, :, :, 0])):
        (raw / f"{split}-images-idx3-ubyte").write_bytes(struct.pack(">4I", 2051, *pixels.shape) + pixels.tobytes())
        labels = bytes(index % 10 for index in range(len(pixels)))
        (raw / f"{split}-labels-idx1-ubyte").write_bytes(struct.pack(">2I", 2049, len(pixels)) + labels)
    data = opened(tmp_path, "fashionmnist")
    assert data.info.class_names[9] == "Ankle boot" and data.test.labels[:3].tolist() == [0, 1, 2]
    torch.testing.assert_close(data.test.read([0])[0, 0], torch.from_numpy(PIXELS[60, :, :, 0]) / 255)


def test_cifar100_trains_and_is_attacked(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.cifar, "check_integrity", lambda *_: True)
    folder = tmp_path / "cifar-100-python"
    folder.mkdir()
    split = {"data": PIXELS.transpose(0, 3, 1, 2).reshape(100, -1), "fine_labels": list(range(100))}
    for name, content in {
        "train": split,
        "test": split,
        "meta": {"fine_label_names": [f"c{n}" for n in range(100)]},
    }.items():
        (folder / name).write_bytes(pickle.dumps(content))
    options = f"data=cifar100 data.root={tmp_path} model=resnet18 model.width=2 trainer.max_epochs=1"
    train.main([*options.split(), "trainer.accelerator=cpu", f"hydra.run.dir={tmp_path}/model"])
    model, data = prepare(None, None, tmp_path / "model/checkpoints/best.ckpt")
    assert model.classes == 100 and data.test.labels.tolist() == list(range(100))
    attack.main(
        [f"checkpoint={tmp_path}/model", "attack=fgsm", "allow_chance=true", f"hydra.run.dir={tmp_path}/attacked"]
    )
    assert (tmp_path / "attacked/results.csv").exists()


def test_a_set_of_files_without_splits_is_divided_and_sized(tmp_path):
    for index in range(30):
        folder = tmp_path / "eurosat/2750" / ("Forest", "River")[index % 2]
        folder.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (32 + index, 32), (index, 0, 0)).save(folder / f"{index}.png")
    with pytest.raises(InputError, match=r"differ in size; set data\.size"):
        opened(tmp_path, "EuroSAT")
    with pytest.raises(InputError, match="past the limit"):
        opened(tmp_path, "EuroSAT", size=8192)
    data = opened(tmp_path, "EuroSAT", size=16)
    reds = {name: (255 * each.read(range(len(each)))[:, 0, 0, 0]).round().long() for name, each in data.splits.items()}
    assert len(reds["test"]) == 6 and sorted(torch.cat(list(reds.values())).tolist()) == list(range(30))
    assert torch.equal(data.test.labels, reds["test"] % 2) and data.info.class_names == ("Forest", "River")


@pytest.mark.parametrize("name", ["cifar1000", "ImageFolder"])
def test_an_unknown_name_is_refused(tmp_path, name):
    with pytest.raises(InputError, match="There is no data set"):
        opened(tmp_path, name)
