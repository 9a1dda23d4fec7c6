"""Contexts that let an attack use a model and the global generators without leaving a trace."""

import random
from collections.abc import Iterator
from contextlib import contextmanager
from zlib import crc32

import numpy as np
import torch
from torch import nn


@contextmanager
def evaluating(model: nn.Module, device: torch.device) -> Iterator[None]:
    """Eval mode at the model's own precision, with autograd available, whatever mode the caller is in."""
    modes = [(module, module.training) for module in model.modules()]
    # Batch norm leaves its buffers alone in eval mode, but other layers may keep statistics.
    buffers = [
        (module, name, buffer, buffer.clone())
        for module, _ in modes
        if not isinstance(module, nn.modules.batchnorm._BatchNorm)
        for name, buffer in module._buffers.items()
        if buffer is not None
    ]
    try:
        if any(training for _, training in modes):
            model.eval()
        with torch.inference_mode(False), torch.no_grad(), torch.autocast(device.type, enabled=False):
            yield
    finally:
        for module, training in modes:
            if module.training != training:
                module.training = training
        for module, name, buffer, saved in buffers:
            module._buffers[name] = buffer
            buffer.data.copy_(saved)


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


def next_draws(device: torch.device) -> tuple[float, ...]:
    """One value from each global generator. After the same seed they differ only if something else drew first."""
    return random.random(), np.random.random(), float(torch.rand(())), float(torch.rand((), device=device))


def owns_generator(model: nn.Module) -> bool:
    kinds = (torch.Generator, np.random.Generator, np.random.RandomState, random.Random)
    return any(not set(kinds).isdisjoint(map(type, vars(module).values())) for module in model.modules())
