"""Refusing a library's model that expects normalised images, on which every figure would be false."""

from torch import nn

from tracenorm.errors import InputError

_PREFIXES = {"timm": "timm", "transformers": "hf"}


def refuse_raw(model: nn.Module) -> None:
    """Only the outermost module counts: whoever wrapped or subclassed the model has seen to its input."""
    library = type(model).__module__.partition(".")[0]
    if library in _PREFIXES:
        raise InputError(
            f"A {library} model expects normalised images, and attacks give it images in [0, 1]; use "
            f'tracenorm.load("{_PREFIXES[library]}:NAME"), or nn.Sequential(Normalize(mean, std), model) with '
            "torchvision's Normalize, or nn.Sequential(model) if it was trained on [0, 1]."
        )
