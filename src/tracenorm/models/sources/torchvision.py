"""torchvision's classifiers, with the preprocessing of their pretrained weights."""

from collections.abc import Mapping
from typing import Any

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape
from tracenorm.models.sources.network import Network, explained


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
