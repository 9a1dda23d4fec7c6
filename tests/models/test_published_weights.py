import argparse
import sys

import pytest
import torch
from safetensors.torch import save_file
from torch import nn
from torch.ao import quantization

from tracenorm.errors import InputError
from tracenorm.models.build import build_model
from tracenorm.models.info import DataInfo
from tracenorm.models.saved import read_saved

DATA = DataInfo("toy", (3, 8, 8), 4, mean=(0.5,), std=(0.25,))
IMAGES = torch.rand(3, 3, 8, 8, generator=torch.Generator().manual_seed(0))


def network(num_classes=4):
    return nn.Sequential(nn.Conv2d(3, 2, 3), nn.BatchNorm2d(2), nn.Flatten(), nn.Linear(72, num_classes))


class Centre(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("offset", torch.tensor(0.5))

    def forward(self, images):
        return images - self.offset


@pytest.fixture
def trained():
    torch.manual_seed(0)
    model = network()
    model(IMAGES)
    return model.eval()


@pytest.fixture
def opened(tmp_path):
    def open_with(content, **config):
        torch.save(content, tmp_path / "weights.pt")
        config = config if "name" in config else {"source": "custom", "factory": network} | config
        return build_model(config, DATA, read_saved(tmp_path / "weights.pt"))

    return open_with


def prefixed(prefix, state):
    return {prefix + key: value for key, value in state.items()}


def with_moments(state):
    return {"net": state, "optimizer": {"state": {0: {"exp_avg": torch.ones(2, 2)}}}, "best": torch.tensor(0.9)}


@pytest.mark.parametrize(
    "publish",
    [
        lambda state: state,
        lambda state: {"state_dict": prefixed("module.", state), "best_prec1": 91.7},
        lambda state: {"state_dict": prefixed("model.", state), "ema": state, "pytorch-lightning_version": "2.6"},
        lambda state: {"run": {"weights": prefixed("module.net._orig_mod.", state)}},
        lambda state: {key: value for key, value in state.items() if "num_batches" not in key},
        lambda state: state | {"sub_block1.layer.0.conv1.weight": torch.ones(2, 2)},
        with_moments,
    ],
)
def test_published_forms_give_the_same_logits(opened, trained, publish):
    assert torch.equal(opened(publish(trained.state_dict())).module(IMAGES), trained(IMAGES))


def test_half_precision_safetensors_load_as_float32(trained, tmp_path):
    save_file(trained.half().state_dict(), tmp_path / "model.safetensors")
    model = build_model({"source": "custom", "factory": network}, DATA, read_saved(tmp_path / "model.safetensors"))
    assert torch.equal(model.module(IMAGES), trained.float()(IMAGES))


def test_a_factory_may_wrap_the_network_behind_its_own_normalisation(opened, trained):
    model = opened(prefixed("module.", trained.state_dict()), factory=lambda: nn.Sequential(Centre(), network()))
    assert torch.equal(model.module(IMAGES), trained(IMAGES - 0.5))


def test_weights_for_one_of_two_like_networks_are_refused(opened, trained):
    with pytest.raises(InputError, match="missing"):
        opened(trained.state_dict(), factory=lambda: nn.ModuleList([network(), network()]))


def test_every_kind_of_mismatch_is_named(opened, trained):
    state = trained.state_dict() | {"extra.weight": torch.ones(2), "0.weight": torch.ones(2, 3, 5, 5)}
    del state["1.running_var"]
    pattern = r"missing: 1.running_var; unexpected: extra.weight; wrong shape: 0.weight is \(2, 3, 5, 5\)"
    with pytest.raises(InputError, match=pattern):
        opened(state)


def test_unused_keys_can_be_named(opened, trained):
    state = prefixed("model.", trained.state_dict()) | {"criterion.weight": torch.ones(4)}
    with pytest.raises(InputError, match=r"\(unexpected: criterion.weight\).*ignore_keys"):
        opened(state)
    assert torch.equal(opened(state, ignore_keys=["criterion"]).module(IMAGES), trained(IMAGES))


def test_one_of_several_state_dicts_must_be_chosen(opened, trained):
    content = {"last": network().state_dict(), "best": trained.state_dict()}
    with pytest.raises(InputError, match=r"last, best.*model.weights_key"):
        opened(content)
    assert torch.equal(opened(content, weights_key="best").module(IMAGES), trained(IMAGES))


def test_the_class_count_comes_from_the_head(opened):
    assert opened(network(7).state_dict()).classes == 7
    with pytest.raises(InputError, match="wrong shape"):
        opened(network(7).state_dict(), classes=4)


def test_nan_weights_are_refused(opened, trained):
    with pytest.raises(InputError, match=r"NaN in 3\.bias"):
        opened(trained.state_dict() | {"3.bias": torch.full((4,), torch.nan)})


def test_normalisation_comes_from_the_file_or_the_user_and_is_never_assumed(opened):
    config = {"name": "resnet18", "width": 2}
    bare = build_model(config, DATA).module.network
    with pytest.raises(InputError, match=r"model\.mean=0 model\.std=1"):
        opened(bare.state_dict(), **config)
    assert torch.equal(opened(bare.state_dict(), **config, mean=0, std=1).module(IMAGES), bare(IMAGES))
    mu, sigma = torch.rand(2, 1, 3, 1, 1)
    model = opened(prefixed("model.", bare.state_dict()) | {"mu": mu, "sigma": sigma}, **config)
    assert torch.equal(model.module(IMAGES), bare((IMAGES - mu) / sigma))


def test_a_choice_that_weights_do_not_show_is_asked_for(opened):
    config = {"name": "preactresnet18", "width": 2, "mean": 0, "std": 1}
    with pytest.raises(InputError, match=r"model\.shortcut"):
        opened(build_model(config, DATA).module.network.state_dict(), **config)


@pytest.mark.parametrize("content", [network(), {"args": argparse.Namespace(), "state_dict": {}}])
def test_a_file_that_needs_pickle_code_is_refused_with_the_remedy(opened, content):
    with pytest.raises(InputError, match=r"needs pickle code.*weights_only=False"):
        opened(content)


@pytest.mark.parametrize("share", [0, 0.01, 0.5, 0.99])
def test_a_truncated_file_is_refused(trained, tmp_path, share):
    path = tmp_path / "weights.pt"
    torch.save(trained.state_dict(), path)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(InputError, match="truncated"):
        read_saved(path)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"factory": "no_such_module.build"}, "cannot be imported"),
        ({"factory": lambda: "text"}, "returned a str"),
        ({"factory": lambda: nn.Conv2d(3, 2, 1)}, r"return \(N, classes\) logits"),
        ({"factory": lambda: nn.Conv2d(1, 2, 1)}, "fails on images of shape"),
        ({"factory": network, "mean": 0.5}, "set both"),
        ({"factory": network, "mean": [124, 116, 104], "std": 1}, "at most 1"),
        ({"factory": network, "mean": 0.5, "std": 0}, "above 0"),
        ({"factory": lambda: network(), "class_names": ["a", "b"]}, "4 outputs"),
    ],
)
def test_bad_settings_are_refused(config, message):
    with pytest.raises(InputError, match=message):
        build_model({"source": "custom"} | config, DATA)


def test_a_factory_in_the_working_directory_gets_what_it_asks_for(tmp_path, monkeypatch):
    code = "from torch import nn\ndef build(shape, classes, extra):\n"
    code += "    return nn.Sequential(nn.Flatten(), nn.Linear(shape[0] * shape[1] * shape[2], classes + extra))"
    (tmp_path / "factory_beside_the_user.py").write_text(code)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    config = {"source": "custom", "factory": "factory_beside_the_user.build", "args": {"extra": 2}}
    assert build_model(config, DATA).classes == 6


def test_fine_tuned_torchvision_weights_keep_the_library_preprocessing(opened):
    from torchvision.models import squeezenet1_1

    tuned = squeezenet1_1(num_classes=5).eval()
    model = opened(tuned.state_dict(), source="torchvision", name="squeezenet1_1")
    assert (model.classes, model.settings["size"], model.settings["crop"]) == (5, (224, 224), 0.875)
    images = torch.rand(1, 3, 32, 32)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]]).view(2, 3, 1, 1)
    assert torch.equal(model.module(images), tuned((images - mean) / std))


def test_a_failed_download_is_one_line(monkeypatch):
    def offline(*args, **kwargs):
        raise OSError("no route\nto host")

    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", offline)
    with pytest.raises(InputError, match=r"could not be downloaded \(OSError: no route\); check the network"):
        build_model({"source": "torchvision", "name": "squeezenet1_1"}, DATA)


def test_a_factory_may_share_its_name_with_a_module():
    config = {"source": "custom", "factory": "torchvision.models.googlenet"}
    config["args"] = {"num_classes": 3, "aux_logits": False, "init_weights": False}
    assert build_model(config, DataInfo("toy", (3, 32, 32), 3)).classes == 3


def quantisation_aware():
    model = quantization.QuantWrapper(network())
    model.qconfig = quantization.get_default_qat_qconfig("x86")
    return quantization.prepare_qat(model).eval()


def quantised():
    model = quantisation_aware()
    model(IMAGES)
    return quantization.convert(model)


@pytest.mark.filterwarnings("ignore")  # torch's notices about its quantisation API
@pytest.mark.parametrize("factory", [quantisation_aware, quantised])
def test_quantisation_scales_and_packed_weights_load(opened, factory):
    model = factory()
    model(IMAGES)
    state = model.apply(quantization.disable_observer).state_dict()
    assert torch.equal(opened(state, factory=factory).module(IMAGES), model(IMAGES))


def test_a_buffer_of_the_wrong_shape_is_named(opened, trained):
    with pytest.raises(InputError, match=r"size mismatch for 1\.running_mean"):
        opened(trained.state_dict() | {"1.running_mean": torch.ones(3)})


@pytest.mark.parametrize(("protocol", "zipped"), [(4, True), (5, True), (4, False)])
def test_a_newer_pickle_protocol_is_named(trained, tmp_path, protocol, zipped):
    path = tmp_path / "weights.pt"
    torch.save(trained.state_dict(), path, pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    with pytest.raises(InputError, match=rf"pickle protocol {protocol}.*torch\.save"):
        read_saved(path)


def test_robustbenchs_imagenet_layout_loads_as_torchvisions(opened):
    from torchvision.models import resnet18

    bare = resnet18().eval()
    mean, std = torch.rand(2, 1, 3, 1, 1) / 2 + 0.25
    state = {"normalize.mean": mean, "normalize.std": std} | prefixed("model.", bare.state_dict())
    with pytest.raises(InputError, match=r"model=torchvision model\.name=resnet18\.IMAGENET1K_V1"):
        opened(state, name="resnet18", width=1)
    model = opened(state, source="torchvision", name="resnet18.IMAGENET1K_V1")
    assert (model.settings["size"], model.settings["crop"]) == ((224, 224), 0.875)
    torch.testing.assert_close(model.module(IMAGES), bare((IMAGES - mean) / std))
