"""From a model's settings, the data's description and perhaps a file, to a classifier of [0, 1] images."""

import hashlib
import json
import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import torch
from torch import nn

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape, named
from tracenorm.models.info import DataInfo
from tracenorm.models.normalize import Normalize, statistics
from tracenorm.models.probe import behaviour, count_outputs, device_of
from tracenorm.models.saved import Saved
from tracenorm.models.settings import class_list, image_size
from tracenorm.models.sources import SOURCES, Network, explained
from tracenorm.models.weights import align, find_weights, load_weights
from tracenorm.runtime.raw_models import library_of

log = logging.getLogger(__name__)

# Choices that change what a network computes and leave no mark on its weights.
_UNMARKED = {
    "preactresnet18": ("shortcut", "raw or activated"),
    "dm_wideresnet": ("activation", "silu or relu"),
    "dm_preactresnet": ("activation", "silu or relu"),
}
_NOT_RECORDED = ("factory", "weights_key", "ignore_keys", "crop_mode")


@dataclass(frozen=True)
class Model:
    module: nn.Module  # `menet` and `normalize` where there are such, then `network`
    settings: dict[str, Any]  # primitives that rebuild it, with its `shape`, `classes`, `mean` and `std`
    menet: dict[str, Any] | None = None
    defense: dict[str, Any] = field(default_factory=dict)  # empty unless the file describes itself
    trained_on: DataInfo | None = None
    vocabularies: tuple[tuple[str, ...], ...] = ()
    code: str | None = None  # of a model from a factory: a digest of its source and of its behaviour

    @property
    def name(self) -> str:
        return self.settings["name"]

    @property
    def classes(self) -> int:
        return self.settings["classes"]

    def fingerprint(self) -> str:
        """A digest of all that decides what the model computes."""
        return _digest((self.weights_digest() + self.code).encode()) if self.code else self.weights_digest()

    def weights_digest(self) -> str:
        """A digest of the settings and the weights."""
        tensors = (tensor.detach().cpu().contiguous() for tensor in (*self.module.parameters(), *self.module.buffers()))
        weights = (tensor.view(-1).view(torch.uint8).numpy().data for tensor in tensors)
        return _digest(json.dumps([self.settings, self.menet], sort_keys=True).encode(), *weights)


def _digest(*parts: bytes | memoryview) -> str:
    digest = hashlib.sha256()
    for part in parts:
        digest.update(part)
    return digest.hexdigest()[:16]


def build_model(
    config: Mapping[str, Any] | None,
    data: DataInfo,
    saved: Saved | None = None,
    *,
    training: bool = False,
    menet: Mapping[str, Any] | None = None,
    any_channels: bool = False,
) -> Model:
    """Build the model that `saved` describes, else the one in `config`, and load the file's weights into it.

    `any_channels` says that the images can be read as grey or as colour, whichever the model takes.
    """
    given = {key: value for key, value in (config or {}).items() if value is not None}
    if saved is None or saved.header is None:
        if not given:
            what = f"{saved.path} does not describe its model" if saved else "There is no checkpoint and no model"
            raise InputError(f"{what}; give model=NAME, or model=custom model.factory=module.function.")
        return _build({"source": "builtin"} | given, data, saved, training, menet, any_channels)
    header = saved.header
    with explained(f"{saved.path} has a damaged description", "copy the file again, or train again"):
        info: dict[str, Any] = {key: tuple(v) if isinstance(v, list) else v for key, v in header["info"].items()}
        trained_on = DataInfo(**info)
        settings = _recorded(header["model"], given, saved)
        menet = menet if training else header.get("menet")
        model = _build(settings, replace(trained_on, shape=tuple(settings["shape"])), saved, training, menet, False)
    return model if training else replace(model, defense=header["defense"], trained_on=trained_on)


def _recorded(recorded: Mapping[str, Any], given: Mapping[str, Any], saved: Saved) -> dict[str, Any]:
    """A checkpoint's settings. Its factory is never imported, and a path among its class names is never read."""
    settings = {**recorded, "class_names": list(recorded.get("class_names") or ()) or None}
    settings.setdefault("crop_mode", "center")
    settings |= {key: given[key] for key in ("class_names", "size", "crop", "crop_mode", "mean", "std") if key in given}
    if recorded["source"] != "custom":
        return settings
    if "factory" not in given:
        raise InputError(
            f"{saved.path} was built by {recorded['name']!r}, which is imported only on your word; "
            "name it with model=custom model.factory=..., or with tracenorm.load(path, factory=...)."
        )
    args = given.get("args") or {}
    if args != (recorded.get("args") or {}):
        raise InputError(f"{saved.path} was built with the factory's args {recorded.get('args')}; give the same ones.")
    return settings | {"factory": given["factory"], "args": args}


def _build(
    settings: dict[str, Any],
    data: DataInfo,
    saved: Saved | None,
    training: bool,
    menet: Mapping[str, Any] | None,
    any_channels: bool,
) -> Model:
    if settings["source"] not in SOURCES:
        raise InputError(f"model.source={settings['source']} is unknown; choose one of {', '.join(SOURCES)}.")
    foreign = saved is not None and saved.header is None
    if foreign and settings["source"] == "builtin" and settings["name"] in _UNMARKED:
        option, choices = _UNMARKED[settings["name"]]
        if option not in settings:
            raise InputError(f"Weights do not show which model.{option} they were trained with; set it to {choices}.")
    names = class_list("model.class_names", settings.get("class_names"))
    classes = settings.get("classes") or (len(names) if names else None)
    if classes is not None and not (isinstance(classes, int) and 2 <= classes <= 10**6):
        raise InputError(f"model.classes={classes} is out of range; give a whole number from 2 to a million.")
    size = image_size("model.size", settings.get("size"))
    shape = (data.shape[0], *(size or data.shape[1:]))
    network, stored = _network(settings, shape, classes, data, saved, training)

    known = network.preprocessing
    size = size or image_size("size", known.get("size"))
    crop = settings.get("crop") or known.get("crop")
    if crop is not None and not (isinstance(crop, int | float) and 0.1 <= crop <= 1):
        raise InputError(f"model.crop={crop} is no share of the image's side; give a number from 0.1 to 1.")
    crop_mode = settings.get("crop_mode") or known.get("crop_mode", "center")
    if crop_mode not in ("center", "squash", "border"):
        raise InputError(f"model.crop_mode={crop_mode} is unknown; choose center, squash or border.")
    shape = (3 if known else data.shape[0], *(size or data.shape[1:]))
    shape, outputs = _accepted(network.module.float().eval(), shape, any_channels, training)
    if classes not in (None, outputs) or (names and len(names) != outputs):
        raise InputError(f"The model has {outputs} outputs; make model.classes and model.class_names agree with it.")
    mean, std = statistics(settings, stored, known, data, foreign, shape[0])
    if settings["source"] == "custom" and not training and "mean" not in settings and library_of(network.module):
        log.warning(
            "The factory returns a raw %s model, which is given images in [0, 1]. If it expects normalised "
            "ones, set model.mean and model.std; if not, model.mean=0 model.std=1 turns this warning off.",
            library_of(network.module),
        )

    layers: dict[str, nn.Module] = {}
    if menet is not None:
        from tracenorm.models.menet import MENet

        layers["menet"] = MENet(**menet)
    if any(mean) or set(std) != {1}:
        layers["normalize"] = Normalize(mean, std)
    resolved = {key: value for key, value in settings.items() if key not in _NOT_RECORDED}
    resolved |= {"shape": shape, "classes": outputs, "class_names": names, "mean": mean, "std": std, "size": size}
    resolved |= {"crop": crop, "interpolation": known.get("interpolation", "bilinear")}
    if crop_mode != "center":
        resolved["crop_mode"] = crop_mode
    resolved.setdefault("name", getattr(settings.get("factory"), "__name__", str(settings.get("factory"))))
    device = device_of(network.module)
    module = named(**{name: layer.to(device) for name, layer in layers.items()}, network=network.module).train(training)
    code = _digest((network.source + behaviour(network.module, shape)).encode()) if network.source else None
    return Model(module, resolved, None if menet is None else dict(menet), vocabularies=network.vocabularies, code=code)


def _network(
    settings: Mapping[str, Any], shape: Shape, classes: int | None, data: DataInfo, saved: Saved | None, training: bool
) -> tuple[Network, dict[str, list[float]]]:
    """The bare network with the file's weights in it, and the normalisation that the file held."""
    source = SOURCES[settings["source"]]
    settings = {**settings, "pretrained": saved is None and settings.get("pretrained", True), "training": training}
    # For networks that have no class count of their own. A file's head corrects it below.
    settings["data_classes"] = max(data.classes, 2) if saved else data.classes
    network = source(settings, shape, classes or (data.classes if training else None))
    if saved is None:
        return network, {}
    weights = find_weights(saved, settings.get("weights_key"), [*settings.get("ignore_keys", ()), *network.unused_keys])
    if saved.header is None and settings["source"] == "builtin":
        _refuse_torchvisions(settings["name"], weights, saved)
    if saved.header is not None:
        prefix = "model.network."
        weights = {key.removeprefix(prefix): value for key, value in weights.items() if key.startswith(prefix)}
    if state := dict(network.module.named_parameters()):
        # The last parameter is the head's, so its length is the class count that the file was trained for.
        head = next(reversed(state))
        theirs = weights.get(align(network.module, weights).get(head, ""))
        if theirs is not None and theirs.ndim and theirs.shape[:1] != state[head].shape[:1]:
            is_open = classes is None or (classes, len(theirs)) == (2, 1)  # One logit may stand for two classes.
            network = source(settings, shape, len(theirs)) if is_open else network
    return network, load_weights(network.module, weights, saved.path)


def _refuse_torchvisions(name: str, weights: Mapping[str, Any], saved: Saved) -> None:
    if name in ("resnet18", "resnet50") and any("layer2.0.downsample." in key for key in weights):
        raise InputError(
            f"{saved.path} has torchvision's layout, as RobustBench's ImageNet ResNets do, and model={name} has the "
            f"CIFAR one; give model=torchvision model.name={name}.IMAGENET1K_V1."
        )


def _accepted(network: nn.Module, shape: Shape, any_channels: bool, training: bool) -> tuple[Shape, int]:
    """The shape that the network takes, and its outputs. Colour is tried first: a grey image would broadcast."""
    # Training keeps what this pass leaves, such as the sizes of quantisation observers, which averaging needs.
    count = partial(count_outputs, network, keep_state=not training)
    for channels in (3, 1) if any_channels else ():
        with suppress(InputError):
            return (channels, *shape[1:]), count((channels, *shape[1:]))
    return shape, count(shape)
