"""The layer that normalises a model's input, and whose statistics it takes."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.models.info import DataInfo
from tracenorm.models.settings import per_channel


class Normalize(nn.Module):
    mean: Tensor
    std: Tensor

    def __init__(self, mean: Sequence[float], std: Sequence[float]) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(mean).view(1, -1, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(std).view(1, -1, 1, 1), persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std


def statistics(
    settings: Mapping[str, Any],
    stored: Mapping[str, Any],
    known: Mapping[str, Any],
    data: DataInfo,
    foreign: bool,
    channels: int,
) -> tuple[list[float], list[float]]:
    """The user's normalisation, else the file's, else the library's; a built-in network learns with the data's."""
    chosen = {**known, **stored, **settings}
    if "mean" not in settings and stored and settings["source"] == "custom":
        raise InputError(
            f"The file holds a normalisation that the factory's model has no place for; if the model lacks it set "
            f"model.mean={stored['mean']} model.std={stored['std']}, else model.mean=0 model.std=1."
        )
    if ("mean" in chosen) != ("std" in chosen):
        raise InputError("Only one of model.mean and model.std is set; set both.")
    if "mean" not in chosen and settings["source"] == "builtin":
        chosen = {"mean": data.mean, "std": data.std}
        if foreign and (any(data.mean) or set(data.std) != {1}):
            raise InputError(
                "The weights do not say how their images were normalised; set model.mean=0 model.std=1 for not at all, "
                f"or values such as model.mean={list(data.mean)} model.std={list(data.std)}.".replace(", 0", ",0")
            )
    return per_channel("mean", chosen.get("mean", 0), channels), per_channel("std", chosen.get("std", 1), channels)
