"""Where a network comes from: the built-in table, the user's factory, timm or torchvision."""

import inspect
import pkgutil
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from torch import nn

from tracenorm.errors import InputError
from tracenorm.models.architectures import ARCHITECTURES
from tracenorm.models.architectures.layers import Shape

_CLASS_COUNTS = ("classes", "num_classes", "n_classes")


@dataclass(frozen=True)
class Network:
    module: nn.Module
    # The mean, std, size, crop and interpolation that a library's weights were trained with.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    # The names under which a library knows its outputs, such as WordNet ids and English words.
    vocabularies: tuple[tuple[str, ...], ...] = ()
    unused_keys: tuple[str, ...] = ()


@contextmanager
def explained(cause: str, remedy: str) -> Iterator[None]:
    """Turn a failure in other people's code into one line."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        detail = str(error).strip().partition("\n")[0][:200]
        raise InputError(f"{cause} ({type(error).__name__}: {detail}); {remedy}.") from error


def builtin(settings: Mapping[str, Any], shape: Shape, classes: int | None) -> Network:
    name = settings["name"]
    if name not in ARCHITECTURES:
        raise InputError(f"There is no built-in model {name}; choose one of {', '.join(ARCHITECTURES)}.")
    classes = classes or settings["data_classes"]
    if classes < 2:
        raise InputError(f"model={name} needs two classes or more; label the images, or set model.classes.")
    keywords = list(inspect.signature(ARCHITECTURES[name]).parameters)[2:]
    options = {key: settings[key] for key in keywords if settings.get(key) is not None}
    for key in options.keys() & {"width", "depth", "widen"}:
        if not isinstance(options[key], int) or not 1 <= options[key] <= 1024:
            raise InputError(f"model.{key}={options[key]} is out of range; give a whole number from 1 to 1024.")
    return Network(ARCHITECTURES[name](shape, classes, **options))


def custom(settings: Mapping[str, Any], shape: Shape, classes: int | None) -> Network:
    """Call the factory with `args`, and with the class count and the channels or shape if it asks for them."""
    factory = settings.get("factory")
    if not callable(factory):
        # An installed program, unlike a script, does not have the working directory on its path.
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        with explained(f"model.factory={factory} cannot be imported", "give module.function, from this directory"):
            factory = pkgutil.resolve_name(str(factory))
    with explained(f"model.factory={settings['factory']} failed", "it must return the model; model.args go to it"):
        offered: dict[str, Any] = {"shape": shape, "channels": shape[0], "in_channels": shape[0]}
        offered |= dict.fromkeys(_CLASS_COUNTS, settings["data_classes"])
        parameters = inspect.signature(factory).parameters
        args = {key: offered[key] for key, p in parameters.items() if key in offered and p.default is p.empty}
        args |= {key: classes for key in _CLASS_COUNTS if key in parameters and classes}
        module = factory(**args | dict(settings.get("args") or {}))
    if not isinstance(module, nn.Module):
        raise InputError(f"model.factory returned a {type(module).__name__}; return a torch.nn.Module.")
    return Network(module)


def from_timm(settings: Mapping[str, Any], shape: Shape, classes: int | None) -> Network:
    with explained("timm cannot be imported", "pip install timm"):
        import timm
        from timm.data import ImageNetInfo, infer_imagenet_subset
    name = str(settings["name"])
    # A plain name only: timm would follow an address, and the name may come from a checkpoint.
    if not re.fullmatch(r"[\w.-]+", name) or not timm.is_model(name):
        raise InputError(f"timm has no model {name}; give a name from timm.list_models(pretrained=True).")
    with explained(f"timm could not build or download {name}", "check the name and the network, or give checkpoint="):
        module = timm.create_model(name, pretrained=settings["pretrained"], num_classes=classes)
    known = timm.data.resolve_data_config(model=module)
    preprocessing = {key: known[key] for key in ("mean", "std", "interpolation")}
    preprocessing |= {"size": known["input_size"][1:], "crop": min(known["crop_pct"], 1.0)}
    if not (subset := infer_imagenet_subset(module)):
        return Network(module, preprocessing)
    index = ImageNetInfo(subset)
    ids = tuple(index.label_names())
    return Network(module, preprocessing, (ids, tuple(map(index.label_name_to_description, ids))))


def from_torchvision(settings: Mapping[str, Any], shape: Shape, classes: int | None) -> Network:
    from torchvision import models

    name, _, tag = str(settings["name"]).partition(".")
    name = name.lower()
    if name not in models.list_models(module=models):
        raise InputError(f"torchvision has no classifier {name}; give a name from torchvision.models.list_models().")
    releases = models.get_model_weights(name).__members__
    if (weights := releases.get(tag.upper() or "DEFAULT")) is None:
        raise InputError(f"torchvision has no weights {tag} for {name}; choose one of {', '.join(releases)}.")
    transform, categories = weights.transforms(), tuple(weights.meta["categories"])
    side = transform.crop_size[0]
    options: dict[str, Any] = {"image_size": side} if name.startswith("vit_") else {}
    if name in ("googlenet", "inception_v3"):  # as with their pretrained weights, less the auxiliary heads
        options = {"aux_logits": False, "transform_input": True, "init_weights": False}
    module = models.get_model(name, num_classes=classes or len(categories), **options)
    if settings["pretrained"]:
        with explained(f"The weights of {name} could not be downloaded", "check the network, or give checkpoint="):
            pretrained = models.get_model(name, weights=weights).state_dict()
        # A head for another class count keeps its fresh weights.
        fitting = {
            key: pretrained[key] for key, own in module.state_dict().items() if pretrained[key].shape == own.shape
        }
        module.load_state_dict(fitting, strict=False)
    preprocessing = {"mean": transform.mean, "std": transform.std, "interpolation": transform.interpolation.value}
    preprocessing |= {"size": side, "crop": side / transform.resize_size[0]}
    vocabularies = (categories,) if classes in (None, len(categories)) else ()
    return Network(module, preprocessing, vocabularies, unused_keys=("aux1", "aux2", "AuxLogits"))


SOURCES: dict[str, Callable[[Mapping[str, Any], Shape, int | None], Network]] = {
    "builtin": builtin,
    "custom": custom,
    "timm": from_timm,
    "torchvision": from_torchvision,
}
