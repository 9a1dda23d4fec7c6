"""Data sets as tensors in [0, 1], paired with the model that is trained or attacked on them."""

from tracenorm.data.pairing import prepare
from tracenorm.data.sets import ImageSet
from tracenorm.data.splits import ImageData
from tracenorm.models.info import DataInfo

__all__ = ["DataInfo", "ImageData", "ImageSet", "prepare"]
