"""What suits a device: its precision, the sizes of its batches, and how often the host should wait for it.

No rule here rests on a timing, so every choice repeats.
"""

import os
from collections.abc import Sequence
from math import ceil, prod

import torch
from torch import Tensor, nn

CPU_BLOCK_VALUES = 2**22
STATE_BYTES = 4 * 64
"""What a search holds for each pixel value: iterates, gradients and candidates, for several restarts at once."""
PASS_BYTES = 4 * 64
"""What a pass holds for each value of the model's widest activation. A chunk that is too large is halved."""


def native_bfloat16(device: torch.device | str) -> bool:
    """Whether the hardware multiplies bfloat16 itself; emulation is slower than float32."""
    device = torch.device(device)
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def usable_memory(device: torch.device) -> int:
    """An accelerator's free bytes, rounded down to a power of two so that small changes do not move a batch size."""
    if device.type == "cuda":
        # What this process has taken counts as free, or the answer would shrink in the course of a run.
        return _power_of_two(torch.cuda.mem_get_info(device)[0] + torch.cuda.memory_reserved(device))
    # Apple's device shares the machine's memory.
    return _power_of_two(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2)


def images_per_block(shape: Sequence[int], device: torch.device) -> int:
    """How many (C, H, W) images a search holds at once, so that its memory does not grow with the call."""
    if device.type == "cpu":
        return max(16, CPU_BLOCK_VALUES // prod(shape))
    return min(8192, max(16, _power_of_two(usable_memory(device) // 2 // (STATE_BYTES * prod(shape)))))


def images_per_pass(images: Tensor, widest: int) -> int:
    """On a CPU, few enough that the `widest` activation stays in the cache; elsewhere, as many as fit."""
    widest = max(widest, images.shape[2:].numel())
    if not images.is_cpu:
        return min(4096, max(4, _power_of_two(usable_memory(images.device) // 2 // (PASS_BYTES * widest))))
    fitting = min(256, 5 * 2**19 // widest)
    return max(4, fitting - fitting % (16 if fitting > 32 else 4))


def guessed_width(model: nn.Module, images: Tensor) -> int:
    """The widest activation without a pass, from the first convolution; doubled, for float32's bytes."""
    pixels = images.shape[2:].numel()
    first = next((layer for layer in model.modules() if isinstance(layer, nn.Conv2d)), None)
    return pixels * (40 if first is None else min(80, max(10, 2 * first.out_channels // prod(first.stride))))


def padded_size(count: int, chunk: int, device: torch.device, graphed: bool = False) -> int:
    """Kernels are chosen anew for each batch size, which costs more than a few spare images. So does a CUDA graph."""
    count = max(count, chunk // 64) if graphed else count
    grain = _power_of_two(min(chunk // 8, count // 2) if device.type == "cpu" else count)
    return min(chunk, ceil(count / grain) * grain)


def launch_bound(count: int, chunk: int) -> bool:
    """Whether a batch is so small that a GPU would wait for the host to launch its kernels."""
    return count <= chunk // 4


def host_looks(step: int, device: torch.device) -> bool:
    """Whether the host reads, at this step of a run, which images are finished.

    That is free on a CPU. An accelerator idles meanwhile, so it is asked early, when most images fall, then rarely.
    """
    return device.type == "cpu" or step in (2, 8) or (step > 0 and step % 32 == 0)


def _power_of_two(number: int) -> int:
    return 1 << max(1, number).bit_length() - 1
