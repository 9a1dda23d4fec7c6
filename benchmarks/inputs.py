"""The models and images that the benchmarks run on, from the folder that TRACENORM_DATA names."""

import csv
import os
import runpy
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import unseen
from tracenorm.models.architectures import ARCHITECTURES

CACHE = Path(__file__).parent / "cache"
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")


def shared() -> Path:
    if "TRACENORM_DATA" not in os.environ:
        raise SystemExit("Set TRACENORM_DATA to the folder of reference models and data; see docs/benchmarks.md.")
    return Path(os.environ["TRACENORM_DATA"]).resolve()


@cache
def unpacked() -> Path:
    """A folder that holds MNIST/raw and cifar10.npz."""
    if not (CACHE / "cifar10.npz").exists():
        runpy.run_path(str(shared() / "unpack"))["main"](CACHE)
    return CACHE


@cache
def test_set(data: str) -> tuple[Tensor, Tensor]:
    """Bytes of shape (N, C, H, W), and labels."""
    from torchvision import datasets, io
    from torchvision.transforms.v2.functional import resize

    if data == "mnist":
        digits = datasets.MNIST(unpacked(), train=False)
        return digits.data[:, None], digits.targets
    if data == "cifar10":
        arrays = np.load(unpacked() / "cifar10.npz")
        return torch.from_numpy(arrays["x_test"]).permute(0, 3, 1, 2).contiguous(), torch.from_numpy(arrays["y_test"])
    rows = list(csv.DictReader((shared() / "photos/labels.csv").read_text().splitlines()))
    photos = [resize(io.decode_image(shared() / "photos" / row["file"], "RGB"), [224, 224]) for row in rows]
    return torch.stack(photos).contiguous(), torch.tensor([int(row["label"]) for row in rows])


@dataclass(frozen=True)
class Victim:
    """A model with its test images and radii.

    `source` is a reference model, or one of `zoo:NAME`, `unseen:NAME`, `timm:NAME` and `untrained:NAME`.
    """

    name: str
    source: str
    data: str
    linf: float
    l2: float = 0.5
    nuclear: float = 1.0
    robust: bool = True

    def model(self) -> nn.Module:
        return _build(self.source)

    def images(self, count: int) -> tuple[Tensor, Tensor]:
        """The first test images. A model without trained weights has its own predictions as labels."""
        pixels, labels = (part[:count].to(DEVICE) for part in test_set(self.data))
        images = pixels / 255
        if self.source.startswith("untrained:"):
            labels = self.model()(images).argmax(1)
        return images, labels.long()


def reference(name: str) -> nn.Module:
    return runpy.run_path(str(shared() / "reference_models.py"))[name]()


@cache
def _build(source: str) -> nn.Module:
    kind, _, name = source.rpartition(":")
    torch.manual_seed(0)
    if kind == "timm":
        import timm
        from torchvision.transforms import Normalize

        network = timm.create_model(name, pretrained=True)
        model = nn.Sequential(Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]), network)
    elif kind == "zoo":
        model = runpy.run_path(str(shared() / "zoo/models.py"))[name]()
    elif kind == "unseen":
        model = unseen.trained(name, CACHE, unpacked())
    elif kind == "untrained":
        model = _untrained(name)
    else:
        model = reference(name)
    # Frozen, so that no peer spends time on the weights' gradients.
    return model.eval().requires_grad_(False).to(DEVICE)


def _untrained(name: str) -> nn.Module:
    model = ARCHITECTURES[name]((3, 32, 32), 10)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():  # Real statistics, or the outputs would hardly depend on the image.
        model(test_set("cifar10")[0][:32] / 255)
    return model


RESNET18 = Victim("ResNet-18", "cifar10_resnet18_half_robust", "cifar10", 8 / 255)
RESNET4B = Victim("ResNet-4b", "cifar10_resnet4b_robust", "cifar10", 2 / 255)
RESNET20 = Victim("ResNet-20", "cifar10_resnet20_standard", "cifar10", 8 / 255, robust=False)
SMALLCNN = Victim("SmallCNN", "mnist_smallcnn_trades", "mnist", 0.3, l2=1.5)
IMAGENET = Victim("ImageNet ResNet-18", "timm:resnet18.a1_in1k", "photos", 4 / 255, 3, 5, robust=False)
UNTUNED = (
    Victim("ViT-S/16", "timm:vit_small_patch16_224.augreg_in21k_ft_in1k", "photos", 4 / 255, robust=False),
    Victim("EfficientNet-B0", "timm:efficientnet_b0.ra_in1k", "photos", 4 / 255, robust=False),
    Victim("ImageNet DenseNet121", "timm:densenet121.tv_in1k", "photos", 4 / 255, robust=False),
    Victim("Untrained DenseNet121", "untrained:densenet121", "cifar10", 8 / 255, robust=False),
    Victim("Untrained GoogLeNet", "untrained:googlenet", "cifar10", 8 / 255, robust=False),
)


def _zoo(**radii: float) -> tuple[Victim, ...]:
    return tuple(
        Victim(name, f"zoo:{name}", "cifar10" if "cifar" in name else "mnist", eps) for name, eps in radii.items()
    )


TUNED_ON = _zoo(lpd_01=0.1, cnn_a_adv=0.3, kw_03=0.3, one_step=0.3, cifar_cnn_a_adv=2 / 255, binarised_input=0.3)
HELD_OUT = _zoo(sdp=0.1, adv_mlp=0.1, mlp9=0.1, mmr=0.1, colt_01=0.1, cifar_sigmoid=2 / 255)
ZOO_WITH_GRADIENTS = tuple(victim for victim in (*TUNED_ON, *HELD_OUT) if victim.name != "binarised_input")
UNSEEN = tuple(Victim(name, f"unseen:{name}", "mnist", recipe.eps) for name, recipe in unseen.RECIPES.items())
