"""timm's classifiers, with the preprocessing of their pretrained weights."""

import re
from collections.abc import Mapping
from typing import Any

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape
from tracenorm.models.sources.network import Network, explained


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
    preprocessing = {key: known[key] for key in ("mean", "std", "interpolation", "crop_mode")}
    preprocessing |= {"size": known["input_size"][1:], "crop": min(known["crop_pct"], 1.0)}
    if not (subset := infer_imagenet_subset(module)):
        return Network(module, preprocessing)
    index = ImageNetInfo(subset)
    ids = tuple(index.label_names())
    return Network(module, preprocessing, (ids, tuple(map(index.label_name_to_description, ids))))
