"""The models that the benchmarks run on: from the reference folder if there is one, or else trained on first use."""

import runpy
from dataclasses import dataclass, replace
from functools import cache

import torch
from torch import Tensor, nn

import tracenorm as tn
from benchmarks import data, unseen
from benchmarks.data import CACHE, REFERENCE, test_set
from tracenorm.evaluation.selection import Selection
from tracenorm.models.architectures import ARCHITECTURES

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
_ADAMW = "data.optimizer.name=adamw data.optimizer.lr=0.005 data.optimizer.weight_decay=0.01"
STAND_INS = {
    "mnist_smallcnn_trades": "model=smallcnn defense=madry data.batch_size=64 data.optimizer.lr=0.002",
    "cifar10_resnet4b_robust": f"model=resnet18 model.width=4 defense=nfgsm data.eps.linf=2/255 {_ADAMW}",
    "cifar10_resnet18_half_robust": f"model=resnet18 model.width=32 defense=nfgsm {_ADAMW}",
    "cifar10_resnet20_standard": f"model=resnet18 model.width=16 {_ADAMW}",
}
"""For each reference model, how `tracenorm-train` makes one of about its size and kind."""
STAND_IN_LENGTH = ["trainer.max_epochs=2"]


@dataclass(frozen=True)
class Victim:
    """A model with its test images and radii.

    `source` is a reference model, or one of `stand-in:NAME`, `zoo:NAME`, `unseen:NAME`, `timm:NAME` and
    `untrained:NAME`.
    """

    name: str
    source: str
    data: str
    linf: float
    l2: float = 0.5
    nuclear: float = 1.0
    robust: bool = True

    def model(self) -> nn.Module:
        return build(self.source)

    def images(self, count: int) -> tuple[Tensor, Tensor]:
        """The random test images that `samples=count` draws. A single one must be correctly classified."""
        drawn = Selection().shuffled(len(test_set(self.data)[0])).tolist()
        if count > 1:
            return self.images_at(drawn[:count])
        singles = (self.images_at([place]) for place in drawn)
        return next((image, label) for image, label in singles if self.model()(image).argmax(1) == label)

    def images_at(self, places: list[int]) -> tuple[Tensor, Tensor]:
        """A model without trained weights has its own predictions as labels."""
        pixels, labels = (part[places].to(DEVICE) for part in test_set(self.data))
        images = pixels / 255
        if self.source.startswith("untrained:"):
            labels = self.model()(images).argmax(1)
        return images, labels.long()


@cache
def build(source: str) -> nn.Module:
    kind, _, name = source.rpartition(":")
    torch.manual_seed(0)
    if kind == "timm":
        import timm
        from torchvision.transforms import Normalize

        network = timm.create_model(name, pretrained=True)
        model = nn.Sequential(Normalize(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]), network)
    elif kind == "zoo":
        model = runpy.run_path(str(REFERENCE / "zoo/models.py"))[name]()
    elif kind == "unseen":
        model = unseen.trained(name, CACHE, data.unpacked())
    elif kind == "untrained":
        model = _untrained(name)
    elif kind == "stand-in":
        model = _stand_in(name)
    else:
        model = runpy.run_path(str(REFERENCE / "reference_models.py"))[name]()
    # Frozen, so that no peer spends time on the weights' gradients.
    return model.eval().requires_grad_(False).to(DEVICE)


def _stand_in(name: str) -> nn.Module:
    from tracenorm.cli import train

    folder = CACHE / "models" / name
    place = data.settings(name.split("_")[0])
    train.main([*place, *STAND_INS[name].split(), *STAND_IN_LENGTH, f"hydra.run.dir='{folder}'"])
    return tn.load(folder / "checkpoints/best.ckpt")


def _untrained(name: str) -> nn.Module:
    model = ARCHITECTURES[name]((3, 32, 32), 10)
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():  # Real statistics, or the outputs would hardly depend on the image.
        model(test_set("cifar10")[0][:32] / 255)
    return model


def _or_stand_in(victim: Victim) -> Victim:
    return victim if REFERENCE else replace(victim, name=f"{victim.name} stand-in", source=f"stand-in:{victim.source}")


RESNET18 = _or_stand_in(Victim("ResNet-18", "cifar10_resnet18_half_robust", "cifar10", 8 / 255))
RESNET4B = _or_stand_in(Victim("ResNet-4b", "cifar10_resnet4b_robust", "cifar10", 2 / 255))
RESNET20 = _or_stand_in(Victim("ResNet-20", "cifar10_resnet20_standard", "cifar10", 8 / 255, robust=False))
SMALLCNN = _or_stand_in(Victim("SmallCNN", "mnist_smallcnn_trades", "mnist", 0.3, l2=1.5))
IMAGENET = Victim("ImageNet ResNet-18", "timm:resnet18.a1_in1k", "photos", 4 / 255, 3, 5, robust=False)
UNTUNED = (
    Victim("ViT-S/16", "timm:vit_small_patch16_224.augreg_in21k_ft_in1k", "photos", 4 / 255, robust=False),
    Victim("EfficientNet-B0", "timm:efficientnet_b0.ra_in1k", "photos", 4 / 255, robust=False),
    Victim("ImageNet DenseNet121", "timm:densenet121.tv_in1k", "photos", 4 / 255, robust=False),
    Victim("Untrained DenseNet121", "untrained:densenet121", "cifar10", 8 / 255, robust=False),
    Victim("Untrained GoogLeNet", "untrained:googlenet", "cifar10", 8 / 255, robust=False),
    Victim("Untrained WideResNet", "untrained:wideresnet", "cifar10", 8 / 255, robust=False),
)


def _zoo(**radii: float) -> tuple[Victim, ...]:
    """Nothing stands in for these."""
    zoo = (Victim(name, f"zoo:{name}", "cifar10" if "cifar" in name else "mnist", eps) for name, eps in radii.items())
    return tuple(zoo) if REFERENCE else ()


TUNED_ON = _zoo(lpd_01=0.1, cnn_a_adv=0.3, kw_03=0.3, one_step=0.3, cifar_cnn_a_adv=2 / 255, binarised_input=0.3)
HELD_OUT = _zoo(sdp=0.1, adv_mlp=0.1, mlp9=0.1, mmr=0.1, colt_01=0.1, cifar_sigmoid=2 / 255)
UNSEEN = tuple(Victim(name, f"unseen:{name}", "mnist", recipe.eps) for name, recipe in unseen.RECIPES.items())
ZOO_WITH_GRADIENTS = tuple(victim for victim in (*TUNED_ON, *HELD_OUT) if victim.name != "binarised_input") or UNSEEN
