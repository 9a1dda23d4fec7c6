"""The checkpoint format: a description in primitives under "tracenorm", and the weights under "state_dict".

The weights' keys are those of `Model.module` behind "model.". A training checkpoint holds Lightning's entries as well.
"""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from torch import nn

from tracenorm.errors import InputError
from tracenorm.files import atomic_write
from tracenorm.models.build import Model, build_model
from tracenorm.models.info import DataInfo
from tracenorm.models.saved import VERSION, read_saved
from tracenorm.models.sources import by_name


def describe(model: Model, defense: Mapping[str, Any], data: Mapping[str, Any], info: DataInfo) -> dict[str, Any]:
    """The description of a model, its defence, and the config and the description of its data."""
    header = {"model": model.settings, "menet": model.menet, "defense": dict(defense), "data": dict(data)}
    # JSON admits primitives alone, so nothing gets in that a weights-only load would refuse.
    return json.loads(json.dumps({"version": VERSION, **header, "info": asdict(info)}))


def save(path: str | Path, model: Model, defense: Mapping[str, Any], data: Mapping[str, Any], info: DataInfo) -> None:
    content = {
        "tracenorm": describe(model, defense, data, info),
        "state_dict": model.module.state_dict(prefix="model."),
    }
    with atomic_write(path) as file:
        torch.save(content, file)


def read_header(path: str | Path) -> dict[str, Any] | None:
    """What `describe` wrote, or None for a file of bare weights."""
    return read_saved(path).header


def load(path: str | Path, factory: str | Callable[..., nn.Module] | None = None, **args: Any) -> nn.Module:
    """A classifier of [0, 1] images, normalisation included, in eval mode.

    `path` is a checkpoint, or names a pretrained model as "hf:NAME", "timm:NAME" or "torchvision:NAME".
    A custom network needs its `factory`, as a function or as "module.function", and the `args` that it was trained
    with: nothing is imported or called on a file's word. The model is on the CPU, or where its factory puts it.
    """
    pretrained = by_name(path)
    if pretrained and (factory or args):
        raise InputError(f"{path} is built by its library; leave out the factory and its arguments.")
    saved = None if pretrained else read_saved(path)
    if saved and saved.header is None:
        raise InputError(f"{path} holds weights without a description; build the model and call load_state_dict.")
    with torch.random.fork_rng([]):
        return build_model(pretrained or {"factory": factory, "args": args}, DataInfo("", (0, 0, 0), 0), saved).module
