"""Refusing a library's model that expects normalised images, on which every figure would be false."""

from torch import nn

from tracenorm.errors import InputError

_PREFIXES = {"timm": "timm", "transformers": "hf"}


def library_of(model: nn.Module) -> str | None:
    """timm or transformers, for a model straight from it. Whoever wrapped or subclassed one has seen to its input."""
    if isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        return library_of(model.module)
    model = dict(model.named_children()).get("_orig_mod", model)  # torch.compile's wrapper
    library = type(model).__module__.partition(".")[0]
    return library if library in _PREFIXES else None


def refuse_raw(model: nn.Module) -> None:
    if library := library_of(model):
        raise InputError(
            f"A {library} model expects normalised images, and attacks give it images in [0, 1]; use "
            f'tracenorm.load("{_PREFIXES[library]}:NAME"), or nn.Sequential(Normalize(mean, std), model) with '
            "torchvision's Normalize, or nn.Sequential(model) if it was trained on [0, 1]."
        )
