"""Short digests that tell one piece of work from another."""

import hashlib
from zlib import crc32

import numpy as np
import torch
from torch import Tensor, nn

from tracenorm.evaluation.tally import as_array
from tracenorm.runtime import ReferenceModel


def digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def checksums(images: Tensor) -> np.ndarray:
    return np.array([crc32(image) for image in as_array(images.contiguous())], np.uint32)


def behaviour(model: ReferenceModel, probe: Tensor, seed: int) -> np.ndarray:
    """The logits on the probe images. They tell apart models that have the same weights, or none."""
    with model.evaluating(probe):
        return as_array(model.verdict(probe, seed, torch.arange(len(probe))))


def weights_digest(module: nn.Module) -> str:
    tensors = (*module.parameters(), *module.buffers())
    plain = (tensor.dequantize() if tensor.is_quantized else tensor.detach().to_dense() for tensor in tensors)
    return digest(np.array([crc32(as_array(tensor.reshape(-1).view(torch.uint8)).data) for tensor in plain]))
