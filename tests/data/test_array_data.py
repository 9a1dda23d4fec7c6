from importlib.resources import files

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from tracenorm.data import arrays, prepare
from tracenorm.errors import InputError
from tracenorm.models.checkpoint import save

TINY = {"name": "resnet18", "width": 1}
PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 8, 9), dtype=np.uint8)
LABELS = np.array([0, 1, 2, 2, 1, 0])


def config(group, name):
    return OmegaConf.to_container(OmegaConf.load(files("tracenorm.conf") / group / f"{name}.yaml"))


@pytest.fixture
def opened(tmp_path):
    def open_with(x=PIXELS, y=LABELS, model=TINY, checkpoint=None, **settings):
        np.savez_compressed(tmp_path / "my.npz", x_test=x, y_test=y)
        return prepare(model, {"name": "npz", "path": tmp_path / "my.npz"} | settings, checkpoint)[1]

    return open_with


def test_mnist5k_has_the_digits_of_the_first_release_in_their_order():
    assert prepare(TINY, {"name": "mnist5k"}, training=True)[1].fingerprint() == "7cc1975529101d18"


def test_mnist5k_is_split_by_class_whatever_the_seed():
    _, data = prepare(None, config("data", "mnist5k"), training=True, seed=3)
    train, test = data.splits["train"], data.test
    assert train.labels.bincount().tolist() == [400] * 10
    assert test.labels.bincount().tolist() == [100] * 10
    assert len(test.labels[:50].unique()) == 10
    seen = {image.numpy().tobytes() for image in train.read(range(4000))}
    assert not any(image.numpy().tobytes() in seen for image in test.read(range(1000)))
    _, other = prepare(TINY, config("data", "mnist5k"), seed=4)
    assert torch.equal(other.test.read(range(1000)), test.read(range(1000)))


@pytest.mark.parametrize(
    "x",
    [
        PIXELS,
        PIXELS.transpose(0, 2, 3, 1),
        np.asfortranarray(PIXELS),
        PIXELS.astype(">i4"),
        PIXELS / 255 - 3e-8,
        (PIXELS / 255).astype(np.float32).transpose(0, 2, 3, 1),
    ],
)
@pytest.mark.parametrize("held_bytes", [0, 2**20], ids=["on disk", "in memory"])
def test_every_form_of_images_reads_alike(opened, monkeypatch, x, held_bytes):
    monkeypatch.setattr(arrays, "MAX_HELD_BYTES", held_bytes)
    images = opened(x).test.read([4, 1])
    assert images.min() >= 0
    assert images.is_contiguous()
    assert torch.allclose(images, torch.from_numpy(PIXELS[[4, 1]]) / 255, rtol=0, atol=2e-7)


@pytest.mark.parametrize("y", [LABELS[:, None], LABELS.astype(float), np.eye(3)[LABELS], np.array(list("abccba"))])
def test_every_form_of_labels_reads_alike(opened, y):
    assert opened(y=y).test.labels.tolist() == LABELS.tolist()


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"x": PIXELS.astype(float)}, "pixels from 0 to 255"),
        ({"x": PIXELS / 255 - 0.5}, "leave normalisation to the model"),
        ({"x": np.where(PIXELS == 7, np.nan, 0.5)}, "NaN pixels"),
        ({"x": PIXELS.reshape(6, -1)}, r"give images as \(N, C, H, W\)"),
        ({"x": PIXELS[:, :, :3, :3]}, "data.layout"),
        ({"x": PIXELS.astype(object)}, "holds objects"),
        ({"y": LABELS - 1}, "negative"),
        ({"y": LABELS[:5]}, "one label an image"),
        ({"y": LABELS + 1, "model": TINY | {"classes": 3}}, "label 3 is out of range"),
        ({"path": "absent.npz"}, "There is no file"),
        ({"path": __file__}, "damaged"),
    ],
)
def test_bad_arrays_are_refused(opened, fault, message):
    with pytest.raises(InputError, match=message):
        opened(**fault)


def test_a_checkpoint_finds_its_data_and_refuses_other_data(opened, tmp_path):
    data = opened()
    save(tmp_path / "a.ckpt", prepare(TINY, data.config)[0], {"name": "standard"}, data.config, data.info)
    model, again = prepare(None, None, tmp_path / "a.ckpt")
    assert (model.defense, again.fingerprint()) == ({"name": "standard"}, data.fingerprint())
    for other in (PIXELS[:, :1], PIXELS[..., :8]):
        with pytest.raises(InputError, match="use the data that it was trained on"):
            opened(other, model=None, checkpoint=tmp_path / "a.ckpt")


def test_a_standard_set_follows_the_models_class_order(opened):
    names = config("data", "cifar10")["class_names"]
    data = opened(model=TINY | {"class_names": names[::-1]}, name="cifar10", class_names=names)
    assert data.test.labels.tolist() == (9 - LABELS).tolist()


def test_a_named_size_resizes_arrays(opened):
    assert opened(size=[16, 12]).test.read([0]).shape == (1, 3, 16, 12)


def test_the_fingerprint_follows_pixels_and_labels(opened):
    changed = PIXELS.copy()
    changed[5, 2, 7, 8] ^= 1
    prints = [data.fingerprint() for data in (opened(), opened(), opened(changed), opened(y=2 - LABELS))]
    assert prints[0] == prints[1]
    assert len(set(prints)) == 3


def test_a_failed_download_is_one_line(tmp_path, monkeypatch):
    def offline(self):
        raise OSError("no route")

    monkeypatch.setattr("torchvision.datasets.MNIST.download", offline)
    with pytest.raises(InputError, match=r"could not be downloaded.*data\.root"):
        prepare(TINY, {"name": "mnist", "root": tmp_path})


@pytest.mark.parametrize("name", ["lenet", "smallcnn", "resnet18", "preactresnet18", "wideresnet", "dm_wideresnet"])
def test_model_configs_build(opened, name):
    settings = config("model", name) | {"width": 1, "depth": 10, "widen": 1, "size": 16}
    assert opened(model=settings).info.shape == (3, 16, 16)


@pytest.mark.parametrize(("classes", "like"), [(3, "cifar10"), (1000, "imagenet")])
def test_default_radii_follow_the_model_unless_they_are_set(classes, like, opened, tmp_path):
    defaults = {key: config("data", "npz")[key] for key in ("eps", "step_size")}
    assert defaults.items() <= config("data", "folder").items()
    model, usual = TINY | {"classes": classes}, config("data", like)
    data = opened(model=model, **defaults)
    assert (data.config["eps"], data.config["step_size"]) == (usual["eps"], usual["step_size"])

    trained, data = prepare(model, data.config | {"eps": defaults["eps"] | {"linf": 0.1, "l2": 0.2}})
    assert data.config["eps"] == usual["eps"] | {"linf": 0.1, "l2": 0.2}
    save(tmp_path / "model.ckpt", trained, {}, data.config, data.info)
    data = opened(model=None, checkpoint=tmp_path / "model.ckpt", eps=defaults["eps"] | {"l2": 0})
    assert data.config["eps"] == usual["eps"] | {"linf": 0.1, "l2": 0}
