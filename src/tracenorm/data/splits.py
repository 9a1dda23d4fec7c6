"""A data set's splits, with the settings that say how they are batched."""

import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from tracenorm.data.sets import ImageSet
from tracenorm.data.sources import fraction, hold_out
from tracenorm.errors import InputError
from tracenorm.models.info import DataInfo


class ImageData:
    def __init__(
        self, config: Mapping[str, Any], info: DataInfo, splits: Mapping[str, ImageSet], seed: int = 0
    ) -> None:
        self.config, self.info, self.splits, self.seed = dict(config), info, splits, seed
        self.batch_size = config.get("batch_size", 128)
        if not isinstance(self.batch_size, int) or self.batch_size < 1:
            raise InputError(f"data.batch_size={self.batch_size} is no batch size; give a whole number such as 128.")
        augment: dict[str, Any] = {"shift": 0, "flip": False, "min_area": 1.0} | dict(config.get("augment") or {})
        self.shift, self.flip, self.min_area = augment["shift"], augment["flip"], augment["min_area"]
        if "train" in splits:
            if self.shift not in range(min(info.shape[1:])) or not 0 < self.min_area <= 1:
                raise InputError(
                    f"data.augment={augment} is out of range; keep shift below the side, min_area in (0, 1]."
                )
            labels = splits["train"].required_labels().numpy()
            held = np.zeros(len(labels), bool)
            if "val" not in splits:
                held = hold_out(labels, fraction(config, "val_fraction", 0.1))
            self.train_indices, self.val_indices = np.flatnonzero(~held), np.flatnonzero(held)
            if len(self.train_indices) < 2:
                raise InputError("Fewer than two images are left to train on; add images.")

    @property
    def test(self) -> ImageSet:
        if "test" not in self.splits:
            raise InputError("The data has no test set; add x_test and y_test to the file.")
        return self.splits["test"]

    def fingerprint(self) -> str:
        """A digest of the images, their labels and their preprocessing. Files count by name, size and time."""
        digest = hashlib.sha256()
        for name, images in sorted(self.splits.items()):
            labels = [None if column is None else column.tolist() for column in (images.labels, images.targets)]
            digest.update(repr((name, images.identity(), images.view, labels)).encode())
        return digest.hexdigest()[:16]
