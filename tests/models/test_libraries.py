"""Pretrained models by name, each held to its own library's preprocessing and predictions."""

import json
import os

import numpy as np
import pytest
import timm
import torch
import torchvision
import transformers
from PIL import Image
from torch import nn

import tracenorm
from tracenorm.cli import attack
from tracenorm.data import prepare
from tracenorm.errors import InputError
from tracenorm.models.checkpoint import save
from tracenorm.models.sources import by_name
from tracenorm.results import read_results

LABELS = {0: "zebra", 1: "écureuil", 2: "ant, emmet"}
STATISTICS = {"image_mean": [0.4, 0.5, 0.6], "image_std": [0.2, 0.3, 0.25]}
IMAGENET = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
SQUARE = {"height": 32, "width": 32}


@pytest.fixture(scope="module")
def pictures(tmp_path_factory):
    """Three smooth pictures: a wide, a tall and a square one."""
    folder, generator = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for number, size in enumerate([(300, 200), (200, 300), (250, 250)]):
        coarse = Image.fromarray(generator.integers(0, 256, (4, 4, 3), np.uint8))
        coarse.resize(size, Image.Resampling.BICUBIC).save(folder / f"{number}.png")
    return folder


@pytest.fixture
def photos(request):
    """Real photos where there are any."""
    has_photos = os.environ.get("TRACENORM_DATA")
    return request.getfixturevalue("shared") / "photos" if has_photos else request.getfixturevalue("pictures")


def on_folder(name, folder, **settings):
    """The model, the first three images as it is shown them, and those files as Pillow opens them."""
    model, data = prepare(by_name(name) | settings, {"name": "folder", "path": folder, "labels": False})
    files = [Image.open(folder / data.test.name(index)).convert("RGB") for index in range(3)]
    return model, data.test.read(range(3)), files


def publish(folder, processor, network=transformers.ResNetForImageClassification):
    torch.manual_seed(0)
    config = transformers.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1], id2label=LABELS)
    network = network(config).eval()
    network.save_pretrained(folder)
    processor.save_pretrained(folder)
    return network


@pytest.mark.parametrize(
    ("kind", "settings", "mode", "crop"),
    [
        ("ViT", STATISTICS | {"size": SQUARE}, "squash", 1),
        ("ConvNext", STATISTICS | {"size": {"shortest_edge": 28}, "crop_pct": 0.875}, "center", 0.875),
        ("DeiT", {"size": {"height": 40, "width": 40}, "crop_size": SQUARE}, "squash", 0.8),
        ("MobileViT", {"size": {"shortest_edge": 40}, "crop_size": SQUARE}, "center", 0.8),  # BGR, not normalised
    ],
)
def test_a_transformers_model_sees_what_its_processor_would_show_it(kind, settings, mode, crop, pictures, tmp_path):
    processor = getattr(transformers, f"{kind}ImageProcessor")(**settings)
    network = publish(tmp_path, processor)
    model, images, files = on_folder(f"hf:{tmp_path}", pictures)
    assert (model.settings.get("crop_mode", "center"), model.settings["crop"]) == (mode, crop)
    expected, seen = processor(images=files, return_tensors="pt")["pixel_values"], []
    model.module.network.model.resnet.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    logits = model.module(images)
    assert (seen[0] - expected).abs().max() < 2.1 / 255 / 0.2  # Pillow and torchvision round differently
    torch.testing.assert_close(logits, network(seen[0]).logits)
    assert torch.equal(tracenorm.load(f"hf:{tmp_path}")(images), logits)


def test_the_command_reads_folder_names_by_a_transformers_models_labels(pictures, tmp_path):
    publish(tmp_path / "model", transformers.ViTImageProcessor(size=SQUARE))
    for name in ("emmet", "zebra"):
        (tmp_path / "animals" / name).mkdir(parents=True)
        (tmp_path / "animals" / name / "a.png").symlink_to(pictures / "0.png")
    name, data = f"hf:{tmp_path / 'model'}", {"name": "folder", "path": tmp_path / "animals"}
    assert prepare(by_name(name), data)[1].test.labels.tolist() == [2, 0]
    arguments = ["data=folder", f"data.path={data['path']}", "attack=fgsm", "allow_chance=true"]
    attack.main([f"checkpoint={name}", *arguments, f"hydra.run.dir={tmp_path / 'run'}"])
    assert [(row.checkpoint, row.n, row.eps) for row in read_results(tmp_path / "run")] == [(name, 2, 8 / 255)]


def test_a_backbone_is_refused_but_can_be_given_a_head_and_trained(tmp_path):
    publish(tmp_path, transformers.ViTImageProcessor(size=SQUARE), transformers.ResNetModel)
    with pytest.raises(InputError, match=r"no weights for classifier"):
        tracenorm.load(f"hf:{tmp_path}")
    model, data = prepare(by_name(f"hf:{tmp_path}"), {"name": "mnist5k"}, training=True)
    save(tmp_path / "tuned.ckpt", model, {}, data.config, data.info)
    images = data.test.read(range(2))
    assert model.classes == 10
    assert torch.equal(tracenorm.load(tmp_path / "tuned.ckpt")(images), model.module.eval()(images))


def test_a_models_own_code_is_never_run(tmp_path):
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "own.Config"}}))
    with pytest.raises(InputError, match="no code of its own"):
        tracenorm.load(f"hf:{tmp_path}")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("mode", ["center", "squash", "border"])
def test_timms_crop_mode_is_followed_for_files_and_arrays(mode, pictures, tmp_path, monkeypatch):
    known = {"input_size": (3, 31, 31), "crop_pct": 0.9, "crop_mode": mode, "interpolation": "bicubic"}
    known |= {"mean": (0.4, 0.5, 0.6), "std": (0.2, 0.3, 0.25)}
    monkeypatch.setattr(timm.data, "resolve_data_config", lambda model: known)
    model, images, files = on_folder("timm:test_resnet", pictures, pretrained=False)
    expected = torch.stack(list(map(timm.data.create_transform(**known), files)))
    torch.testing.assert_close(model.module.normalize(images), expected)
    np.savez(tmp_path / "one.npz", x_test=np.asarray(files[0])[None], y_test=[0])
    _, data = prepare(
        by_name("timm:test_resnet") | {"pretrained": False}, {"name": "npz", "path": tmp_path / "one.npz"}
    )
    torch.testing.assert_close(data.test.read([0]), images[:1], atol=2 / 255, rtol=0)


def test_torchvision_loads_by_name_with_its_normalisation(monkeypatch):
    network = torchvision.models.squeezenet1_1().eval()
    monkeypatch.setattr("torchvision.models._api.load_state_dict_from_url", lambda *_, **__: network.state_dict())
    images, normalise = torch.rand(1, 3, 32, 32), torchvision.transforms.Normalize(*IMAGENET)
    torch.testing.assert_close(tracenorm.load("torchvision:squeezenet1_1")(images), network(normalise(images)))
    with pytest.raises(InputError, match="leave out the factory"):
        tracenorm.load("torchvision:squeezenet1_1", factory=nn.Identity)


@pytest.mark.parametrize("name", ["resnet18.a1_in1k", "resnet50.a1_in1k"])
def test_timms_resnets_give_timms_logits(name, photos):
    network = timm.create_model(name, pretrained=True).eval()
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=network))
    _, images, files = on_folder(f"timm:{name}", photos)
    with torch.no_grad():
        expected = network(torch.stack(list(map(transform, files))))
        torch.testing.assert_close(tracenorm.load(f"timm:{name}")(images), expected, atol=1e-3, rtol=0)


@pytest.mark.parametrize("name", ["microsoft/resnet-50", "google/vit-base-patch16-224"])
def test_pretrained_transformers_give_their_own_predictions(name, photos):
    network = transformers.AutoModelForImageClassification.from_pretrained(name)
    model, images, files = on_folder(f"hf:{name}", photos)
    with torch.no_grad():
        expected = network(**transformers.AutoImageProcessor.from_pretrained(name)(files, return_tensors="pt")).logits
        logits = tracenorm.load(f"hf:{name}")(images)
    assert torch.equal(logits.argmax(1), expected.argmax(1))
    assert (logits - expected).abs().mean() < 0.03 * expected.std()
    assert model.vocabularies[0][0] == "tench, Tinca tinca"


@pytest.mark.parametrize("library", ["timm", "hf"])
def test_a_raw_model_is_refused_until_it_is_wrapped(library, tmp_path):
    raw = timm.create_model("test_resnet") if library == "timm" else publish(tmp_path, transformers.ViTImageProcessor())
    images, labels = torch.rand(2, 3, 32, 32), torch.tensor([0, 1])
    for model in (raw, nn.DataParallel(raw), torch.compile(raw, backend="eager")):
        with pytest.raises(InputError, match=rf'tracenorm\.load\("{library}:NAME"\).*Normalize'):
            tracenorm.FGSM(0.1)(model, images, labels)
    wrapped = nn.Sequential(torchvision.transforms.Normalize(*IMAGENET), raw)
    assert tracenorm.FGSM(0.1)(wrapped, images, labels).images.shape == images.shape


@pytest.mark.parametrize(("given", "warns"), [({}, True), ({"mean": 0, "std": 1}, False)])
def test_a_factorys_raw_model_gets_a_warning_until_its_normalisation_is_given(given, warns, pictures, caplog):
    settings = {"source": "custom", "factory": lambda: timm.create_model("test_resnet"), "size": 32}
    prepare(settings | given, {"name": "folder", "path": pictures, "labels": False})
    assert ("raw timm model" in caplog.text) == warns
