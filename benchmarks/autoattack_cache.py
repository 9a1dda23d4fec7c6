"""AutoAttack's per-image outcomes and time, kept on disk because one run takes minutes."""

import time

import numpy as np
import torch

from benchmarks import inputs


def outcomes(name: str, norm: str, eps: float, count: int) -> tuple[np.ndarray, float]:
    """Which images survive the standard version, and the seconds that it took on this machine."""
    path = inputs.CACHE / f"autoattack-{name}-{norm}-{eps:.5f}-{count}.npz"
    if not path.exists():
        from pyautoattack import AutoAttack

        model, (images, labels) = inputs.model(name), inputs.images(name, count)
        began = time.perf_counter()
        attack = AutoAttack(model, norm=norm.capitalize(), eps=eps, version="standard", device="cpu", seed=0)
        adversarial = attack.run_standard_evaluation(images, labels, batch_size=100)[0]
        with torch.no_grad():
            survived = model(adversarial).argmax(1) == labels
        np.savez(path, survived=survived.numpy(), seconds=time.perf_counter() - began)
    saved = np.load(path)
    return saved["survived"], float(saved["seconds"])
