"""AutoAttack's per-image outcomes and time, kept on disk because one run takes minutes."""

import time

import numpy as np
import torch

from benchmarks import inputs


def outcomes(victim: inputs.Victim, norm: str, count: int) -> tuple[np.ndarray, float]:
    """Which images survive the standard version, and the seconds that it took on this machine."""
    eps = getattr(victim, norm)
    path = inputs.CACHE / f"autoattack-{victim.source}-{norm}-{eps:.5f}-{count}-{inputs.DEVICE.type}.npz"
    if not path.exists():
        from pyautoattack import AutoAttack

        model, (images, labels) = victim.model(), victim.images(count)
        began = time.perf_counter()
        attack = AutoAttack(model, norm=norm.capitalize(), eps=eps, version="standard", device=images.device, seed=0)
        adversarial = attack.run_standard_evaluation(images, labels, batch_size=100)[0]
        with torch.no_grad():
            survived = (model(adversarial).argmax(1) == labels).numpy(force=True)
        np.savez(path, survived=survived, seconds=time.perf_counter() - began)
    saved = np.load(path)
    return saved["survived"], float(saved["seconds"])
