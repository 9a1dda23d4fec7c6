"""Pairing a model with its data: the data sizes the model, and the model sets the images' size and the class order."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tracenorm.data.classes import Written, map_classes
from tracenorm.data.images import FileSet
from tracenorm.data.radii import with_radii
from tracenorm.data.sets import ImageSet, View
from tracenorm.data.sources import Source, open_source
from tracenorm.data.splits import ImageData
from tracenorm.errors import InputError
from tracenorm.models.build import Model, build_model
from tracenorm.models.info import DataInfo
from tracenorm.models.probe import count_outputs
from tracenorm.models.saved import read_saved
from tracenorm.models.settings import class_list, image_size
from tracenorm.models.sources import LIBRARIES

_OWN_LABELS = ("folder", "imagenet", "npz")
_IMAGENET_VIEW = View(3, (224, 224), 0.875)


def prepare(
    model_config: Mapping[str, Any] | None,
    data_config: Mapping[str, Any] | None,
    checkpoint: str | Path | None = None,
    *,
    training: bool = False,
    seed: int = 0,
    menet: Mapping[str, Any] | None = None,
) -> tuple[Model, ImageData]:
    """The ready model and its data. A config that is None is taken from the checkpoint.

    Without `training` only the test set is opened. `menet` holds the keywords of an ME-Net layer to put first.
    """
    saved = None if checkpoint is None else read_saved(checkpoint)
    header = saved.header if saved and not training else None
    if data_config is None and header is None:
        raise InputError(f"{checkpoint or 'The model'} does not name its data; give data=NAME.")
    config = _resolved(data_config or (header or {})["data"])
    if training and not model_config and saved is None:
        model_config = {"name": config.get("model")}
    source = open_source(config, training, header)
    first = source.splits["train" if training else "test"]

    size = image_size("data.size", config.get("size"))
    fallback = _IMAGENET_VIEW if config["name"] == "imagenet" else View(_channels(config, source), size)
    first.view = replace(fallback, size=size or fallback.size)
    names = config["class_names"] or source.class_names
    written = _written(config, source)
    if training and written is None:
        raise InputError("The images have no labels to train on; put them in a folder per class, or add a labels.csv.")
    count = 0 if written is None else len(names) if names else written.count()
    mean, std = (tuple(np.ravel(config.get(key, default)).tolist()) for key, default in (("mean", 0), ("std", 1)))
    info = DataInfo(config["name"], first.shapes([0])[0], count, None, mean, std, source.held_out_of)

    if size and (model_config or header):
        model_config = {**(model_config or {}), "size": size}
    any_channels = isinstance(first, FileSet) and not config.get("channels")
    model = build_model(model_config, info, saved, training=training, menet=menet, any_channels=any_channels)
    view = _view(model, info, fallback, isinstance(first, FileSet))

    mapping, names = _classes(written, model, names, config["name"] not in _OWN_LABELS)
    for images in source.splits.values():
        images.view = view
        images.labels, images.targets = (_mapped(each, mapping) for each in (images.written, images.written_targets))
    if training:
        _require_one_size(first)
    elif isinstance(first, FileSet) and view.size is None:  # A model of one size should fail now, not halfway.
        for shape in set(first.shapes(first.smallest)) - {model.settings["shape"]}:
            count_outputs(model.module, shape)
    names = tuple(names) if names and len(names) == model.classes else None
    info = replace(info, shape=first.shapes([0])[0], classes=model.classes, class_names=names)
    return model, ImageData(with_radii(config, model, header), info, source.splits, seed)


def _resolved(config: Mapping[str, Any]) -> dict[str, Any]:
    """The config in a form that holds in any working directory, as a checkpoint needs it."""
    resolved = dict(config)
    for key in ("path", "root", "labels"):
        if resolved.get(key) not in (None, False):
            path = Path(str(resolved[key])).expanduser()
            # A labels file is looked for within the folder first.
            if key != "labels" or (path.is_file() and not Path(resolved["path"], path).is_file()):
                resolved[key] = str(path.resolve())
    names = class_list("data.class_names", config.get("class_names"))
    return resolved | {"class_names": names and list(names)}


def _channels(config: Mapping[str, Any], source: Source) -> int | None:
    if config.get("channels") not in (None, 1, 3):
        raise InputError(f"data.channels={config['channels']} is not supported; choose 1 or 3.")
    found = [images.survey() for images in source.splits.values() if isinstance(images, FileSet)]
    return (config.get("channels") or max(found)) if found else None


def _written(config: Mapping[str, Any], source: Source) -> Written | None:
    columns = [
        c for images in source.splits.values() for c in (images.written, images.written_targets) if c is not None
    ]
    names = {str(name) for column in columns for name in np.unique(column)}
    spare = source.class_folders if source.classes_are_folders else ()
    return Written(names, source.classes_are_folders, spare, config.get("numbering")) if names else None


def _classes(
    written: Written | None, model: Model, names: Sequence[str] | None, is_standard: bool
) -> tuple[dict[str, int], Sequence[str] | None]:
    """The output for each written label, and the outputs' names, given the data's class list `names`."""
    own = model.settings["class_names"] or (model.trained_on.class_names if model.trained_on else None)
    if names and not is_standard and len(names) != model.classes:
        raise InputError(f"data.class_names has {len(names)} names for {model.classes} outputs; give one for each.")
    if written is None:
        return {}, names or own
    if names and own and is_standard:  # It numbers its classes in an order that the model need not share.
        numbers, _ = map_classes(written, len(names), names)
        by_name, _ = map_classes(Written({names[number] for number in numbers.values()}), model.classes, own)
        return {label: by_name[names[number]] for label, number in numbers.items()}, own
    if names and own and sorted(names) == sorted(own) and list(names) != list(own):
        raise InputError("data.class_names orders the classes otherwise than the model does; leave it out.")
    return map_classes(written, model.classes, names or own, model.vocabularies)


def _view(model: Model, data: DataInfo, fallback: View, from_files: bool) -> View:
    """Files are shown as the model was trained; arrays of another shape are other data, unless a size is named."""
    settings = model.settings
    channels, height, width = settings["shape"]
    size = (height, width) if settings["size"] or (from_files and model.trained_on) else fallback.size
    grey_to_colour = data.shape[0] == 1 and settings["source"] in LIBRARIES
    fits = (channels == data.shape[0] or grey_to_colour) and (size or (height, width) == data.shape[1:])
    if not from_files and not fits:
        trained = f" of {model.trained_on.name}" if model.trained_on else ""
        raise InputError(
            f"The model takes images {(channels, height, width)}{trained}, and {data.name} has {data.shape}; "
            "use the data that it was trained on."
        )
    crop, mode = settings["crop"] or fallback.crop, settings.get("crop_mode", "center")
    fill = tuple(round(255 * mean) for mean in settings["mean"])
    return View(channels, size, crop, settings["interpolation"], mode, fill)


def _mapped(written: np.ndarray | None, mapping: Mapping[str, int]) -> Tensor | None:
    if written is None:
        return None
    names, inverse = np.unique(written, return_inverse=True)
    return torch.tensor([mapping[str(name)] for name in names])[inverse]


def _require_one_size(images: ImageSet) -> None:
    shapes = images.shapes(range(len(images)))
    if other := next((index for index, shape in enumerate(shapes) if shape != shapes[0]), None):
        raise InputError(f"{images.name(0)} and {images.name(other)} differ in size; set data.size to train on them.")
