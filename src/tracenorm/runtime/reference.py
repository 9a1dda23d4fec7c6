"""The reference model: the caller's own, unmodified, which alone gives verdicts."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import replace
from itertools import chain
from typing import TypeVar

import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.runtime.adapter import Adapter, Model, as_module
from tracenorm.runtime.devices import guessed_width, images_per_block, images_per_pass
from tracenorm.runtime.isolation import evaluating, seeded
from tracenorm.runtime.raw_models import refuse_raw
from tracenorm.runtime.runner import Runner
from tracenorm.runtime.snapshot import Snapshot
from tracenorm.runtime.stand_ins import StandIns
from tracenorm.runtime.traits import ModelTraits, depends_on_batch, find_traits

PROBE_IMAGES = 8
"""The model's traits, gradients and fast copies are checked on the first few images that it meets."""
SMALL_BATCH = 2**22
"""Pixel values of which a spare copy does not matter."""
MOST_REPEATS = 5

T = TypeVar("T")


class ReferenceModel:
    """Pass one in place of a model to share its checks, its fast copy and the clean pass between attacks.

    It assumes that the weights stay as they are; after a training step, call `weights_changed`.
    """

    traits: ModelTraits
    stand_ins: StandIns
    _largest_batch: int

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
                traits = find_traits(self.module, self._new_runner(probes), probes, seed, rescale)
            self._probes, self._seed, self._examined = probes, seed, True
            self._adopt(traits)

    def undisturbed(self, images: Tensor, work: Callable[[], T]) -> T:
        """Do some work on the examined model, and again if it stirred state that the first few images did not."""
        with self.evaluating(images):
            snapshot = Snapshot.of(self.module, weights=True)
            for _ in range(MOST_REPEATS):
                traits = self.traits  # What the work finds out may be an effect of that state.
                try:
                    outcome = work()
                finally:
                    (state := snapshot.changed()).restore()
                if not state:
                    return outcome
                self._adopt(replace(traits, state=traits.state + state, stateful=True))
        raise InputError("The model's state keeps changing in new places; freeze it, or reset it in each pass.")

    def weights_changed(self) -> None:
        self._last = None
        if self._examined and self.traits.state:  # The state to put back after each pass is another now.
            self._examined = False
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
        places = torch.arange(len(images)) if indices is None else indices
        return predictions(self.undisturbed(images, lambda: self.verdict(images, seed, places))).to(images.device)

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
        # Some models look at their batch only once it is large enough.
        if len(images) > self._largest_batch and not self.traits.random:
            self._largest_batch = len(images)
            if depends_on_batch(self.runner(images), self.traits, images[:1].to(device), logits):
                self.traits = replace(self.traits, batch_dependent=True)
        if self._shared or images.numel() <= SMALL_BATCH:
            self._last = key, images.clone(), logits
        return logits

    def _adopt(self, traits: ModelTraits) -> None:
        self.traits, self._runners, self._last, self._largest_batch = traits, {}, None, 2
        self.stand_ins = StandIns(self.module, traits, self.runner(self._probes), self._probes, self._seed)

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
