import sys

import pytest
import torch
from torch import nn

import tracenorm
from tracenorm.errors import InputError
from tracenorm.models.build import build_model
from tracenorm.models.checkpoint import read_header, save
from tracenorm.models.info import DataInfo

DATA = DataInfo("toy", (3, 8, 8), 3, ("a", "b", "c"), (0.5, 0.4, 0.3), (0.2,))
IMAGES = torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def linear(slope=1.0):
    return nn.Sequential(nn.Flatten(), nn.Linear(192, 3), nn.LeakyReLU(slope))


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.ckpt"


def saved(path, config, menet=None):
    model = build_model(config, DATA, training=True, menet=menet)
    save(path, model, {"name": "standard"}, {"name": "toy"}, DATA)
    return model


def rewrite(path, change):
    content = torch.load(path, weights_only=True)
    change(content["tracenorm"])
    torch.save(content, path)


def test_a_checkpoint_alone_gives_the_model_with_its_normalisation(path):
    network = saved(path, {"name": "resnet18", "width": 2}).module.network.eval()
    state = torch.get_rng_state()
    loaded = tracenorm.load(path)
    assert torch.equal(torch.get_rng_state(), state)
    assert not any(layer.training for layer in loaded.modules())
    assert torch.equal(loaded(IMAGES), network((IMAGES - torch.tensor(DATA.mean).view(3, 1, 1)) / torch.tensor([0.2])))
    assert read_header(path)["info"]["class_names"] == ["a", "b", "c"]


def test_the_menet_layer_comes_back_first(path):
    saved(path, {"name": "lenet"}, menet={"estimator": "usvt", "keep": [0.4, 0.6]})
    layers = dict(tracenorm.load(path).named_children())
    assert list(layers) == ["menet", "normalize", "network"]
    assert layers["menet"].keep == (0.4, 0.6)


def test_a_file_of_version_1_stays_readable(path):
    shapes = {"conv1": (32, 1, 5, 5), "conv2": (64, 32, 5, 5), "fc1": (1024, 64), "fc2": (2, 1024)}
    state = {f"model.network.{name}.weight": torch.zeros(shape) for name, shape in shapes.items()}
    state |= {f"model.network.{name}.bias": torch.arange(float(shape[0])) for name, shape in shapes.items()}
    model = {"source": "builtin", "name": "lenet", "shape": [1, 4, 4], "classes": 2, "mean": [0.0], "std": [1.0]}
    model |= {"class_names": None, "size": None, "crop": None, "interpolation": "bilinear"}
    info = {"name": "npz", "shape": [1, 4, 4], "classes": 2, "class_names": None, "mean": [0.0], "std": [1.0]}
    header = {"version": 1, "model": model, "menet": None, "defense": {}, "data": {}, "info": info}
    torch.save({"tracenorm": header, "state_dict": state}, path)
    assert tracenorm.load(path)(torch.rand(1, 1, 4, 4)).tolist() == [[0, 1]]


def test_a_factory_is_imported_on_the_users_word_alone(path, tmp_path, monkeypatch):
    model = saved(path, {"source": "custom", "factory": linear})
    (tmp_path / "named_by_a_file.py").write_text("build = None")
    monkeypatch.syspath_prepend(tmp_path)
    rewrite(path, lambda header: header["model"].update(name="named_by_a_file.build", factory="named_by_a_file.build"))
    with pytest.raises(InputError, match=r"model\.factory"):
        tracenorm.load(path)
    assert torch.equal(tracenorm.load(path, factory=linear)(IMAGES), model.module(IMAGES))
    assert "named_by_a_file" not in sys.modules


def test_a_factory_needs_the_arguments_that_it_was_trained_with(path):
    model = saved(path, {"source": "custom", "factory": linear, "args": {"slope": 0.5}})
    with pytest.raises(InputError, match="slope"):
        tracenorm.load(path, factory=linear)
    assert torch.equal(tracenorm.load(path, factory=linear, slope=0.5)(IMAGES), model.module(IMAGES))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda header: header.update(version=2), "upgrade tracenorm"),
        (lambda header: header.pop("model"), "damaged description"),
        (lambda header: header["model"].pop("shape"), "damaged description"),
        (lambda header: header["model"].update(name="os.getcwd"), "no built-in model"),
        (lambda header: header["model"].update(width=4), "wrong shape"),
    ],
)
def test_a_description_that_cannot_be_followed_is_refused(path, change, message):
    saved(path, {"name": "resnet18", "width": 2})
    rewrite(path, change)
    with pytest.raises(InputError, match=message):
        tracenorm.load(path)


def test_missing_files_and_bare_weights_are_refused(path):
    with pytest.raises(InputError, match="There is no file"):
        tracenorm.load(path)
    torch.save(linear().state_dict(), path)
    with pytest.raises(InputError, match="without a description"):
        tracenorm.load(path)


def test_the_fingerprint_follows_the_weights():
    model = build_model({"source": "custom", "factory": linear}, DATA)
    before = model.fingerprint()
    assert model.fingerprint() == before
    model.module.network[1].bias.data[0] += 1e-3
    assert model.fingerprint() != before
