"""AutoAttack's per-image outcomes and time, kept on disk because one run takes minutes."""

import time

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import inputs
from benchmarks.data import CACHE


def survivors(model: nn.Module, images: Tensor, labels: Tensor, norm: str, eps: float, batch: int = 100) -> Tensor:
    from pyautoattack import AutoAttack

    attack = AutoAttack(model, norm=norm.capitalize(), eps=eps, version="standard", device=images.device, seed=0)
    adversarial = attack.run_standard_evaluation(images, labels, batch_size=batch)[0]
    with torch.no_grad():
        return model(adversarial).argmax(1) == labels


def outcomes(victim: inputs.Victim, norm: str, count: int, batch: int = 100) -> tuple[np.ndarray, float]:
    """Which images survive the standard version, and the seconds that it took on this machine."""
    eps, source = getattr(victim, norm), victim.source.replace(":", "-")
    path = CACHE / f"autoattack-{source}-{norm}-{eps:.5f}-{count}-random-{inputs.DEVICE.type}.npz"
    if not path.exists():
        model, (images, labels) = victim.model(), victim.images(count)
        began = time.perf_counter()
        survived = survivors(model, images, labels, norm, eps, batch).numpy(force=True)
        np.savez(path, survived=survived, seconds=time.perf_counter() - began)
    saved = np.load(path)
    return saved["survived"], float(saved["seconds"])
