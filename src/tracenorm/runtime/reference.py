"""The reference model: the caller's own, unmodified, which alone gives verdicts."""

from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor

from tracenorm.runtime.adapter import Adapter, Model, as_module
from tracenorm.runtime.devices import guessed_width, images_per_block, images_per_pass
from tracenorm.runtime.isolation import evaluating, seeded
from tracenorm.runtime.raw_models import refuse_raw
from tracenorm.runtime.runner import Runner
from tracenorm.runtime.stand_ins import StandIns
from tracenorm.runtime.traits import ModelTraits, find_traits

PROBE_IMAGES = 8
"""The model's traits, gradients and fast copies are checked on the first few images that it meets."""
SMALL_BATCH = 2**22
"""Pixel values of which a spare copy does not matter."""


class ReferenceModel:
    """Pass one in place of a model to share its checks, its fast copy and the clean pass between attacks.

    It assumes that the weights stay as they are; after a training step, call `weights_changed`.
    """

    traits: ModelTraits
    stand_ins: StandIns

    def __init__(self, model: Model) -> None:
        self.module = as_module(model)
        refuse_raw(self.module)
        self._runners: dict[torch.Size, Runner] = {}
        self._examined, self._shared = False, True
        self._last: tuple[object, Tensor, Tensor] | None = None

    @staticmethod
    def of(model: "Model | ReferenceModel") -> "ReferenceModel":
        if isinstance(model, ReferenceModel):
            return model
        reference = ReferenceModel(model)
        reference._shared = False
        return reference

    def device(self, images: Tensor) -> torch.device:
        return self._weight_or(images).device

    def evaluating(self, images: Tensor) -> AbstractContextManager[None]:
        return evaluating(self.module, self.device(images))

    def examine(self, images: Tensor, seed: int = 0, rescale: bool = True) -> None:
        """Find the model's traits from the first of these images, unless they are known already."""
        if not self._examined:
            with self.evaluating(images):
                probes = images[:PROBE_IMAGES].to(self.device(images), copy=True)
                probes = probes.to(torch.promote_types(probes.dtype, torch.float32))
                self.traits = find_traits(self.module, self._new_runner(probes), probes, seed, rescale)
            self.stand_ins = StandIns(self.module, self.traits, self.runner(probes), probes, seed)
            self._examined = True

    def weights_changed(self) -> None:
        self._last = None
        if self._examined and self.traits.state:  # The state to put back after each pass is another now.
            self._examined, self._runners = False, {}
        elif self._examined:
            self.stand_ins.refresh()

    def runner(self, images: Tensor) -> Runner:
        """The examined model at its own precision, for images of this size."""
        if (size := images.shape[1:]) not in self._runners:
            plain = self._new_runner(images[:1].to(self.device(images)))
            self._runners[size] = replace(plain, adapter=self.traits.adapter, state=self.traits.state)
        return self._runners[size]

    def predict(self, images: Tensor, seed: int = 0, indices: Tensor | None = None) -> Tensor:
        """The classes of these images, or -1 where the logits are NaN."""
        self.examine(images, seed)
        with self.evaluating(images):
            logits = self.verdict(images, seed, torch.arange(len(images)) if indices is None else indices)
        return predictions(logits).to(images.device)

    def verdict(self, images: Tensor, seed: int, indices: Tensor) -> Tensor:
        """The logits. A random model gets draws that no search sees, the same for clean and attacked images."""
        device = self.device(images)
        size = images_per_block(images.shape[1:], device)
        firsts = indices[::size].tolist() if self.traits.random else [0] * len(indices[::size])
        key = (seed, firsts, images.shape, images.dtype, images.device)
        if self._last is not None and self._last[0] == key and torch.equal(self._last[1], images):
            return self._last[2]
        blocks = []
        for block, first in zip(images.split(size), firsts, strict=True):
            with seeded(device, "verdict", seed, first):
                blocks.append(self.runner(images).logits(block.to(device)))
        logits = torch.cat(blocks)
        if self._shared or images.numel() <= SMALL_BATCH:
            self._last = key, images.clone(), logits
        return logits

    def _weight_or(self, images: Tensor) -> Tensor:
        tensors = chain(self.module.parameters(), self.module.buffers())
        return next((tensor for tensor in tensors if tensor.is_floating_point()), images)

    def _new_runner(self, images: Tensor) -> Runner:
        dtype, chunk = self._weight_or(images).dtype, images_per_pass(images, guessed_width(self.module, images))
        precision = str(dtype).removeprefix("torch.")
        return Runner(self.module, Adapter(), dtype, chunk, precision, weights=list(self.module.parameters()))


def predictions(logits: Tensor) -> Tensor:
    """Each image's class, or -1 where NaN or an overflow leaves it unknown."""
    top, classes = logits.max(1)
    return classes.where(top.isfinite(), -1)
