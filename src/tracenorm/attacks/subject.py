"""A model under attack, with all that has been learned about it."""

from dataclasses import replace
from itertools import chain

import torch
from torch import Tensor, nn

from tracenorm.attacks.bridge import bridges
from tracenorm.attacks.fast_copy import fast_copy, native_bfloat16
from tracenorm.attacks.isolation import evaluating, next_draws, owns_generator, seeded
from tracenorm.attacks.network import Network, Objective, chunk_size, guessed_width
from tracenorm.errors import InputError

COPY_WORTH = 200_000
"""Pixels times planned steps from which a fast copy repays its making."""
COPY_DRAWS = 6
SMALL_BATCH = 2**22
"""Pixel values of which a spare copy does not matter."""


class Subject:
    """Pass one in place of a model to share the fast copy and the clean pass between attacks.

    It assumes that the weights stay as they are.
    """

    def __init__(self, model: nn.Module) -> None:
        if not isinstance(model, nn.Module):
            raise InputError(f"The model is a {type(model).__name__}; give a torch.nn.Module from images to logits.")
        self.model = model
        self._weight = next((w for w in chain(model.parameters(), model.buffers()) if w.is_floating_point()), None)
        self.random = False
        self.flags: set[str] = set()
        self._examined, self._shared = False, True
        self._bridge: Network | None = None
        self._networks: dict[tuple[object, ...], Network | None] = {}
        self._last: tuple[object, Tensor, Tensor] | None = None

    @staticmethod
    def of(model: "nn.Module | Subject") -> "Subject":
        if isinstance(model, Subject):
            return model
        subject = Subject(model)
        subject._shared = False
        return subject

    @property
    def blocks_gradients(self) -> bool:
        """Whether its gradients were found zero or missing, with no way round."""
        return bool(self.flags & {"zero_gradients", "missing_gradients"}) and "bpda" not in self.flags

    def device(self, images: Tensor) -> torch.device:
        return (images if self._weight is None else self._weight).device

    def judge(self, images: Tensor) -> Network:
        """The unmodified model at its own precision."""
        key = (images.shape[1:], "judge")
        if (network := self._networks.get(key)) is None:
            dtype = (images if self._weight is None else self._weight).dtype
            chunk = chunk_size(images, guessed_width(self.model, images))
            network = Network(self.model, dtype, chunk, str(dtype).removeprefix("torch."))
            network.takes_log = "probabilities" in self.flags
            self._networks[key] = network
        return network

    def predict(self, images: Tensor, seed: int = 0, indices: Tensor | None = None) -> Tensor:
        """The unmodified model's classes, in eval mode."""
        with evaluating(self.model, self.device(images)):
            first = 0 if indices is None or not len(indices) else int(indices[0])
            return self.verdict(images, seed, first).argmax(1).to(images.device)

    def verdict(self, images: Tensor, seed: int, first_index: int) -> Tensor:
        """The judge's logits. A random model gets draws that no search sees, the same for clean and attacked images."""
        key = (seed, first_index, images.dtype, images.device)
        if self._last is not None and self._last[0] == key and torch.equal(self._last[1], images):
            return self._last[2]
        device = self.device(images)
        sample = images[: SMALL_BATCH // images.shape[1:].numel() + 1].to(device)
        judge = self.judge(sample)
        with seeded(device, "verdict", seed, first_index):
            logits = torch.cat([judge.logits(piece.to(device)) for piece in images.split(judge.chunk * 16)])
        if not self._examined:
            logits = self._examine(sample, logits)
        if self._shared or images.numel() <= SMALL_BATCH:
            self._last = key, images.clone(), logits
        return logits

    def _examine(self, images: Tensor, logits: Tensor) -> Tensor:
        self._examined = True
        judge, device = self.judge(images), images.device
        # Both looks are at one batch size, since rounding errors differ between sizes.
        sample, first = _few(images[: judge.chunk], 4), logits
        if len(logits) > len(sample):
            with seeded(device, "first look"):
                first = judge.logits(sample)
        with seeded(device, "probe"):
            untouched = next_draws(device)
        with seeded(device, "probe"):
            self.random = _differ(first, judge.logits(sample))
            if next_draws(device) != untouched or owns_generator(self.model):
                # It draws numbers, but they may change the output only rarely.
                sample = images[: judge.chunk]
                first = judge.logits(sample)
                self.random = self.random or any(
                    _differ(first, judge.logits(sample)) for _ in range(2 + 256 // len(sample))
                )
        if self.random:
            self.flags.add("random")
        tolerance = max(1e-4, 4 * torch.finfo(judge.dtype).eps)
        if logits.min() >= 0 and (logits.sum(1) - 1).abs().max() < tolerance:
            self.flags.add("probabilities")
            judge.takes_log = True
            return logits.clamp(min=1e-37).log()
        return logits

    def searcher(self, images: Tensor, precision: str, steps: int) -> Network:
        """The fastest faithful way to run a search of this size. No timing enters, so the choice always repeats."""
        judge = self.judge(images)
        if self._bridge is not None:
            return self._bridge
        small = len(images) * images.shape[2:].numel() * steps < COPY_WORTH
        if judge.dtype != torch.float32 or (small and precision != "bfloat16"):
            return judge
        halve = precision == "bfloat16" or (
            precision == "auto" and native_bfloat16(images.device) and not judge.takes_log
        )
        for choice in ("bfloat16", "float32")[not halve :]:
            key = (images.shape[1:], choice)
            if key not in self._networks:
                self._networks[key] = self._checked_copy(judge, _few(images, 8), choice)
            if (network := self._networks[key]) is not None:
                return network
        return judge

    def _checked_copy(self, judge: Network, images: Tensor, precision: str) -> Network | None:
        def looks(network: Network) -> Tensor:
            logits = []
            # Other draws than the copy was made from, since it may have frozen one of them.
            for draw in range(COPY_DRAWS if self.random else 1):
                with seeded(images.device, "check", draw):
                    logits.append(network.logits(images))
            return torch.stack(logits)

        try:
            with seeded(images.device, "copy"):
                forward, widest = fast_copy(self.model, images, precision == "bfloat16")
            copy = replace(judge, forward=forward, precision=precision, chunk=chunk_size(images, widest))
            found = looks(copy)
        except Exception:  # Whatever keeps a model from being copied, the model itself still serves.
            return None
        truth = looks(judge)
        error, spread = ((each.amax(2) - each.amin(2)).mean(1).amax() for each in (found - truth, truth))
        copy.error = float(error)
        return copy if error <= spread * (0.03 if precision == "bfloat16" else 1e-3) else None

    def mend(self, images: Tensor, objective: Objective) -> Network | None:
        """After a blocked gradient: a network that has one on these images, if any does, with the flags to match."""
        judge = self.judge(images)
        images = images[: judge.chunk]
        if (fault := _gradient_fault(judge, images, objective)) is None:
            return judge
        self.flags.add(fault)
        for forward in bridges(self.model, images[:1].to(judge.dtype)):
            if _gradient_fault(bridge := replace(judge, forward=forward), images, objective) is None:
                self.flags.add("bpda")
                self._bridge = bridge
                return bridge
        return None if fault == "missing_gradients" else judge


def _few(images: Tensor, most: int) -> Tensor:
    """Enough images for a check, and only two where each is costly."""
    return images[: most if images.shape[2:].numel() <= 64 * 64 else 2]


def _differ(first: Tensor, second: Tensor) -> bool:
    return bool((first - second).abs().max() > 1e-5 * first.abs().max())


def _gradient_fault(network: Network, images: Tensor, objective: Objective) -> str | None:
    try:
        gradients = network.run(images, objective)[1]
    except torch.OutOfMemoryError:
        raise
    except RuntimeError:
        return "missing_gradients"
    assert gradients is not None
    return None if gradients.nan_to_num(0).flatten(1).any(1).float().mean() >= 0.5 else "zero_gradients"
