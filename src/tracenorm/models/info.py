"""What a model needs to know of a data set."""

from dataclasses import dataclass


@dataclass(frozen=True)
class DataInfo:
    name: str
    shape: tuple[int, int, int]  # (C, H, W); where sizes are mixed, that of the first image
    classes: int  # 0 if there are no labels and no model to ask
    class_names: tuple[str, ...] | None = None
    mean: tuple[float, ...] = (0.0,)
    std: tuple[float, ...] = (1.0,)
    # A digest of the folder's listing, if training kept some of its images back as the test set.
    held_out_of: str | None = None
