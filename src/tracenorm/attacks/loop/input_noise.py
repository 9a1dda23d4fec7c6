"""Gradients from noisy copies of the iterate, for models that are flat around the clean image."""

from dataclasses import dataclass

from torch import Tensor

from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.geometry.ball import per_image

NOISY_SHARE = 0.7


@dataclass
class InputNoise(Rule):
    """Another rule, with its gradients taken at noisy copies of the iterate; the noise fades out over 70% of the run.

    A model that thresholds its input is flat around the clean image. Noise lifts pixels over the threshold, so that
    the gradient shows which large changes would pay.
    """

    rule: Rule
    deviation: Tensor | float
    """At the start, for all images or for each, in pixel units."""

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.rule.begin(batch, start)
        self._add_noise(batch, 0)

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        self.rule.step(batch, reading, step, steps)
        self._add_noise(batch, (step + 1) / steps)

    def take(self, kept: Tensor) -> None:
        super().take(kept)
        self.rule.take(kept)

    def _add_noise(self, batch: Batch, progress: float) -> None:
        self.images, share = self.rule.images, 1 - progress / NOISY_SHARE
        self.reports = share <= 0 and self.rule.reports
        if share > 0:
            noise = batch.noise.normal(*self.images.shape[1:])
            deviation = per_image(self.deviation) if isinstance(self.deviation, Tensor) else self.deviation
            self.images = batch.region.clip(self.images.add(noise.to(self.images).mul_(deviation), alpha=share))
