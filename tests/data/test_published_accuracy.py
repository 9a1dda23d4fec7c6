import pytest
import torch

from tracenorm.data import prepare


def accuracy(model, images):
    module = model.module.to(memory_format=torch.channels_last)
    with torch.no_grad():
        predicted = torch.cat([module(images.read(chunk)).argmax(1) for chunk in images.chunks(size=50)])
    return 100 * (predicted == images.labels).sum().item() / len(images)


@pytest.mark.parametrize(
    ("name", "file", "published"),
    [
        ("mnist_smallcnn_trades", "mnist-smallcnn-trades.pt", 99.48),
        pytest.param("cifar10_resnet20_standard", "cifar10-resnet20-standard.th", 91.73, marks=pytest.mark.slow),
        ("cifar10_resnet4b_robust", "cifar10-resnet4b-robust.pth", 77.20),
    ],
)
def test_third_party_weights_through_a_factory(shared, reference, unpacked, monkeypatch, name, file, published):
    factory = getattr(reference, name)
    monkeypatch.setitem(factory.__globals__, "_loaded", lambda network, file: network)  # so it loads nothing itself
    data = {"name": "mnist", "root": unpacked} if "mnist" in name else {"name": "npz", "path": unpacked / "cifar10.npz"}
    model, data = prepare({"source": "custom", "factory": factory}, data, shared / "weights" / file)
    assert accuracy(model, data.test) == pytest.approx(published, abs=0.005)


@pytest.mark.parametrize(
    ("name", "file", "config"),
    [
        ("mnist_smallcnn_trades", "mnist-smallcnn-trades.pt", {"name": "smallcnn"}),
        (
            "cifar10_resnet18_half_robust",
            "cifar10-resnet18-half-robust.pt",
            {"name": "resnet18", "width": 32, "mean": [0.4914, 0.4822, 0.4465], "std": [0.2471, 0.2435, 0.2616]},
        ),
    ],
)
def test_built_in_networks_take_published_weights(shared, reference, unpacked, name, file, config):
    data = {"name": "mnist", "root": unpacked} if "mnist" in name else {"name": "npz", "path": unpacked / "cifar10.npz"}
    model, data = prepare(config, data, shared / "weights" / file)
    images = data.test.read(range(8))
    assert torch.allclose(model.module(images), getattr(reference, name)()(images), atol=1e-5)


def test_a_pretrained_timm_model_sees_the_photos_as_timm_shows_them(shared, tmp_path):
    timm = pytest.importorskip("timm")
    from PIL import Image

    config = {"source": "timm", "name": "resnet18.a1_in1k"}
    model, data = prepare(config, {"name": "folder", "path": shared / "photos"})
    transform = timm.data.create_transform(**timm.data.resolve_data_config(model=model.module.network))
    theirs = transform(Image.open(shared / "photos" / data.test.name(0)))
    assert torch.allclose(model.module.normalize(data.test.read([0]))[0], theirs, atol=1e-6)
    assert accuracy(model, data.test) >= 80

    for synset in ("n01440764", "n03888257"):
        (tmp_path / synset).mkdir()
        Image.new("L", (8, 8)).save(tmp_path / synset / "a.png")
    assert prepare(config, {"name": "folder", "path": tmp_path})[1].test.labels.tolist() == [0, 701]
