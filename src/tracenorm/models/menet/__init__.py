"""The ME-Net input layer and its matrix estimators."""

from tracenorm.models.menet.layer import MENet

__all__ = ["MENet"]
