"""Contexts that let an attack use a model and the global generators without leaving a trace."""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any
from zlib import crc32

import numpy as np
import torch
from torch import nn

from tracenorm.runtime.adapter import set_mode
from tracenorm.runtime.snapshot import Snapshot

_BACKENDS: tuple[Any, ...] = (
    *(torch.backends.cudnn.conv, torch.backends.cudnn.rnn, torch.backends.cuda.matmul),  # type: ignore[attr-defined]
    *(torch.backends.mkldnn.conv, torch.backends.mkldnn.matmul),  # type: ignore[attr-defined]
)


@contextmanager
def evaluating(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Eval mode at the model's own precision, with autograd available. The model's modes and state are put back."""
    modes = [(module, module.training) for module in model.modules() if hasattr(module, "training")]
    with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
        if any(training for _, training in modes):
            set_mode(model, False)
        snapshot = Snapshot.of(model, weights=False)
        try:
            yield
        finally:
            snapshot.changed().restore()
            for module, training in modes:
                if module.training != training:
                    module.training = training


@contextmanager
def without_tf32() -> Iterator[None]:
    """True float32. TF32, a GPU's default for convolutions, gives an image other logits in another batch."""
    with ExitStack() as undo:
        for backend in _BACKENDS:
            undo.callback(_set_precision, backend, backend.fp32_precision)
        # torch refuses to read its older switches once they disagree with the newer ones, and a model may read them.
        with suppress(RuntimeError):
            if torch.backends.cudnn.allow_tf32:
                torch.backends.cudnn.allow_tf32 = False
                undo.callback(setattr, torch.backends.cudnn, "allow_tf32", True)
        with suppress(RuntimeError):
            if (precision := torch.get_float32_matmul_precision()) != "highest":
                torch.set_float32_matmul_precision("highest")
                undo.callback(torch.set_float32_matmul_precision, precision)
        for backend in _BACKENDS:
            if backend.fp32_precision != "none":
                _set_precision(backend, "ieee")
        yield


def _set_precision(backend: Any, precision: str) -> None:
    if backend.fp32_precision != precision:  # Else it goes on following its parent's.
        backend.fp32_precision = precision


@contextmanager
def seeded(device: torch.device, *tags: object) -> Iterator[None]:
    """Give a random model draws that follow from the tags, and put the global generators back afterwards."""
    seed = crc32(repr(tags).encode())
    python_state, numpy_state = random.getstate(), np.random.get_state()
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        if device.type != "cpu":
            state = torch.Generator(device).manual_seed(seed).get_state()
            torch.get_device_module(device).set_rng_state(state, device)
        try:
            yield
        finally:
            random.setstate(python_state)
            np.random.set_state(numpy_state)


def next_draws(device: torch.device) -> list[float]:
    """One value from each global generator. After the same seed they differ only if something else drew first."""
    draws = torch.stack([torch.rand(()), torch.rand((), device=device).cpu()])
    return [random.random(), np.random.random(), *draws.numpy()]


def owns_generator(model: nn.Module) -> bool:
    kinds = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
    return any(not set(kinds).isdisjoint(map(type, vars(module).values())) for module in model.modules())
