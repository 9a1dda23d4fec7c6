"""The commands behind the paper's tables, at each size."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

DEFENSES = ("standard", "madry", "menet")
APPENDIX_ATTACKS = ("random_start", "fwnucl_10", "fwnucl_50", "fwnucl_100", "pgdnucl", "carlini_wagner")
AUTO_ALONE = (
    *(f"attack.members.{name}=null" for name in ("fwnucl", "pgd", "fgsm")),
    "attack.members.auto_nuclear.eps=[1,3,5]",
)


@dataclass(frozen=True)
class Job:
    program: str
    folder: str
    arguments: Sequence[str]


@dataclass(frozen=True)
class Size:
    models: Mapping[str, Sequence[str]]
    """The training settings of each DATA-MODEL-DEFENSE."""
    cifar10_transfer: Sequence[str]
    imagenet_models: Sequence[str]
    samples: Mapping[str, int]
    """Test images for the paper's attacks and for Auto, by data set; "menet" is for Auto under EOT."""


def _small_models() -> Iterator[tuple[str, list[str]]]:
    adam = ["data.optimizer.lr=0.002", "data.batch_size=64"]
    for model, epochs, steps in (("smallcnn", 4, 8), ("lenet", 3, 7)):
        yield f"mnist-{model}-madry", [f"trainer.max_epochs={epochs}", f"defense.steps={steps}", *adam]
        yield f"mnist-{model}-menet", ["trainer.max_epochs=4", "defense.menet.keep=[0.8,1]", *adam]
        yield f"mnist-{model}-standard", ["trainer.max_epochs=3", *adam]
    adamw = ["data.optimizer.name=adamw", "data.optimizer.weight_decay=0.01"]
    resnet = ["model.width=16", "trainer.max_epochs=6", "data.optimizer.lr=0.01", *adamw]
    for defense in DEFENSES:
        steps = ["defense.steps=2"] if defense == "madry" else []
        yield f"cifar10-resnet18-{defense}", [*resnet, *steps]
    for model in ("lenet", "smallcnn"):
        yield f"cifar10-{model}-standard", ["trainer.max_epochs=3", "data.optimizer.lr=0.002", *adamw]


def _full_models() -> Iterator[str]:
    for data, models in (("mnist", ("lenet", "smallcnn")), ("cifar10", ("resnet18", "wideresnet", "resnet50"))):
        yield from (f"{data}-{model}-{defense}" for model in models for defense in DEFENSES)
    yield from ("cifar10-densenet121-standard", "cifar10-googlenet-standard")


SIZES = {
    "small": Size(
        dict(_small_models()),
        ("resnet18", "lenet", "smallcnn"),
        ("timm:resnet18.a1_in1k", "timm:densenet121.tv_in1k", "timm:efficientnet_b0.ra_in1k"),
        {"mnist": 200, "cifar10": 100, "imagenet": 100, "auto": 100, "menet": 50},
    ),
    "full": Size(
        dict.fromkeys(_full_models(), ("experiment=paper",)),
        ("resnet18", "densenet121", "googlenet"),
        ("torchvision:resnet18", "torchvision:densenet121", "torchvision:googlenet"),
        {"mnist": 10_000, "cifar10": 10_000, "imagenet": 4000, "auto": 10_000, "menet": 1000},
    ),
}


def jobs(size: Size, top: Path, data: Mapping[str, Sequence[str]]) -> Iterator[Job]:
    """`data` holds the settings that locate each data set. Smaller samples are part of the larger ones."""

    def checkpoints(*names: str) -> str:
        return "checkpoint=[{}]".format(",".join(f"'{name}'" for name in names))

    for name, settings in size.models.items():
        set_, model, defense = name.split("-")
        yield Job("train", f"models/{name}", [*data[set_], f"model={model}", f"defense={defense}", *settings])
        if f"{set_}-{model}-madry" in size.models:
            trained = checkpoints(str(top / "models" / name))
            yield Job("attack", f"clean/{name}", [trained, "attack=fgsm", "attack.eps=0"])
            yield Job("attack", f"paper/{name}", [trained, "experiment=paper", f"samples={size.samples[set_]}"])
            samples = size.samples["menet" if defense == "menet" else "auto"]
            yield Job("attack", f"auto/{name}", [trained, *AUTO_ALONE, f"samples={samples}"])

    transfer = ["experiment=paper", "attack=fwnucl", "attack.eps=5", "transfer=true"]
    sources = checkpoints(*(str(top / "models" / f"cifar10-{model}-standard") for model in size.cifar10_transfer))
    yield Job("attack", "transfer/cifar10", [sources, *transfer, f"samples={size.samples['cifar10']}"])
    photos = [*data["imagenet"], "subset=correct", f"samples={size.samples['imagenet']}"]
    yield Job("attack", "transfer/imagenet", [checkpoints(*size.imagenet_models), *transfer, *photos])
    dropped = [f"attack.members.{name}=null" for name in APPENDIX_ATTACKS]
    suite = ["experiment=paper", "attack.members.fwnucl.eps=[1,5,10]", *dropped]
    yield Job("attack", "paper/imagenet", [checkpoints(size.imagenet_models[0]), *suite, *photos])
