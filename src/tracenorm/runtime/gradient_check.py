"""Whether a gradient predicts how the model's outputs really change.

Along a segment from a to b, a true gradient g of any mix f of the logits has f(b) - f(a) = the integral of g.(b - a).
The check compares both sides over random segments and mixes. Their cosine estimates that between the gradient and
the true one, so a detached branch, a rounded channel and a wrong BPDA all lower it, and a mere scaling does not.
"""

from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from tracenorm.geometry import LpBall, Noise
from tracenorm.geometry.ball import ratio
from tracenorm.runtime.bpda import skipping
from tracenorm.runtime.isolation import seeded
from tracenorm.runtime.runner import NoGradientError, Runner
from tracenorm.runtime.traits import ModelTraits

SOUND = 0.95
"""The least cosine of a sound gradient."""
STEADY = 0.35
"""The least cosine between the gradients at two points that lie within half a grey level of each other."""
SEGMENTS, LENGTH, MOST_POINTS = 32, 0.9, 65
QUICK_SEGMENTS, QUICK_LENGTH, QUICK_INTERVALS, QUICK_ERROR = 6, 1 / 32, 4, 0.15
LEAST_SCALE, WIDE_SCALES = 4 / 255, (0.25, 0.5)
"""Segments span a few grey levels at least, or the steps of an 8-bit input would hide every slope."""
MANY_VALUES, LARGE_INTERVALS = 2**15, 16
"""In an image with more, even a short segment crosses the steps of any layer, and long ones cost much."""
RANDOM_DRAWS = 4
MIXED_CLASSES = 10

Fault = Literal["missing_gradients", "zero_gradients", "misleading_gradients"]


@dataclass(frozen=True)
class Agreement:
    cosine: float
    fault: Fault | None = None


@dataclass(frozen=True)
class GradientCheck:
    """`scale` is the size of a typical pixel's change in the ball."""

    traits: ModelTraits
    images: Tensor
    scale: float
    seed: int

    @property
    def _is_large(self) -> bool:
        return self.images.shape[1:].numel() > MANY_VALUES

    def passes_quickly(self, runner: Runner) -> bool:
        """A few short segments, which a sound gradient predicts almost exactly. It may miss rare jumps."""
        scale = LEAST_SCALE if self._is_large else max(self.scale, LEAST_SCALE)
        segments = _Segments(self, runner, QUICK_SEGMENTS, scale, QUICK_LENGTH)
        try:
            real, predicted = segments.from_ends()
        except NoGradientError:
            return False
        while not (real - predicted).norm() < QUICK_ERROR * real.norm():
            if segments.intervals >= (LARGE_INTERVALS if self._is_large else QUICK_INTERVALS):
                return False
            predicted = segments.refined(predicted)
        return not segments.has_ripples()

    def sample(self, runner: Runner) -> Tensor:
        """The gradients at a few points, the same points for every runner; zero if it has none."""
        segments = _Segments(self, runner, len(self.images), max(self.scale, LEAST_SCALE), LENGTH)
        try:
            return segments.read(segments.start)[1]
        except NoGradientError:
            return torch.zeros_like(segments.start)

    def of_bpda(self, runner: Runner) -> Agreement:
        """A gradient that is a guess must hold at the ball's own scale."""
        return self._across(runner, max(self.scale, LEAST_SCALE))

    def of_model(self, runner: Runner) -> Agreement:
        """A model's own surrogate, as of spikes or quantised activations, may instead hold on a wider scale."""
        if self._is_large and self.passes_quickly(runner):
            return Agreement(1)
        near = self.of_bpda(runner)
        if near.fault == "misleading_gradients" and near.cosine > 0.4 and self.scale < min(WIDE_SCALES):
            return near if all(self._across(runner, scale).fault for scale in WIDE_SCALES) else Agreement(near.cosine)
        return near

    def _across(self, runner: Runner, scale: float) -> Agreement:
        """The trapezoid rule between corners of the ball, with twice the points until it agrees or has converged."""
        segments = _Segments(self, runner, SEGMENTS, scale, LENGTH)
        try:
            real, predicted = segments.from_ends()
        except NoGradientError:
            return Agreement(0, "missing_gradients")
        if segments.mostly_zero():
            return Agreement(0, "zero_gradients")
        while (cosine := _cosine(real, predicted)) < SOUND:
            coarse, predicted = predicted, segments.refined(predicted)
            if segments.intervals + 1 >= MOST_POINTS or (segments.intervals > 2 and _cosine(coarse, predicted) > 0.995):
                cosine = _cosine(real, predicted)
                break
        if cosine >= SOUND and segments.has_ripples():
            cosine = 0
        return Agreement(cosine, None if cosine >= SOUND else "misleading_gradients")


class _Segments:
    """The share `length` of the way between two random corners of the box of this scale around each image."""

    def __init__(self, check: GradientCheck, runner: Runner, count: int, scale: float, length: float) -> None:
        # A purifier removes the very noise that a segment is made of, so only the rest of the model can be checked.
        self.check, self.runner = check, replace(runner, forward=skipping(check.traits.purifiers, runner.forward))
        places = torch.arange(count, device=check.images.device)
        images, self.noise = check.images[places % len(check.images)], Noise(places).fork(("segments", check.seed))
        start, end = ((images + scale * self.noise.signs(*images.shape[1:])).clamp(0, 1) for _ in range(2))
        # It lies away from the corners, where a pixel's bounds and a layer's kinks may coincide.
        self.start, self.step = start.lerp(end, (1 - length) / 3), length * (end - start)
        self.clean = images
        self.mix: Tensor | None = None
        self.slopes: list[Tensor] = []
        self.intervals = 1

    def from_ends(self) -> tuple[Tensor, Tensor]:
        """Each segment's real change, and its change as the gradients at its two ends predict it."""
        (before, first), (after, last) = self.at(0), self.at(1)
        assert self.mix is not None
        return ((after - before).nan_to_num(0, 0, 0) * self.mix).sum(1), (first + last) / 2

    def refined(self, predicted: Tensor) -> Tensor:
        """The last prediction, with the gradients in the middles of its intervals too."""
        middles = [self.at((point + 0.5) / self.intervals)[1] for point in range(self.intervals)]
        self.intervals *= 2
        return (predicted + torch.stack(middles).mean(0)) / 2

    def mostly_zero(self) -> bool:
        return bool((torch.stack(self.slopes) == 0).all(0).float().mean() > 0.5)

    def at(self, share: float) -> tuple[Tensor, Tensor]:
        """The logits at this share of the way, and the slope there."""
        logits, gradient = self.read(self.start + share * self.step)
        if share == 0:
            self._first_gradient = gradient
        self.slopes.append((gradient * self.step).sum((1, 2, 3)))
        return logits, self.slopes[-1]

    def has_ripples(self) -> bool:
        """Ripples average out over many points, but an attack's step has only one gradient to go by."""
        if self.intervals == 1:
            return False
        # Adversarial training can put a threshold just outside the ball, where no attack meets it.
        inward = torch.where((self.start > self.clean) | (self.start == 1), -1, 1)
        near = self.start + inward * self.noise.uniform(*self.start.shape[1:]) * (0.5 / 255)
        return bool(cosines(self._first_gradient, self.read(near)[1]).median() < STEADY)

    def read(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits and the gradient of their mix. A random model gets the same draws everywhere."""
        draws = []
        for draw in range(RANDOM_DRAWS if self.check.traits.random else 1):
            with seeded(images.device, "gradient check", self.check.seed, draw):
                draws.append(self._differentiate(images.clamp(0, 1)))
        logits, gradients = (torch.stack(parts) for parts in zip(*draws, strict=True))
        return logits.mean(0), gradients[:, :, 0].nan_to_num(0, 0, 0).mean(0)

    def _differentiate(self, images: Tensor) -> tuple[Tensor, Tensor]:
        if self.mix is not None:
            mix = self.mix
            return self.runner.gradients(
                images, lambda logits, place: (logits * mix[place][: len(logits)]).sum(1, keepdim=True)
            )
        weights, chosen = self.noise.normal(len(self.check.traits.live)), {}

        def objective(logits: Tensor, place: slice) -> Tensor:
            chosen[place.start] = self._mix(logits.detach(), weights[place])
            return (logits * chosen[place.start]).sum(1, keepdim=True)

        found = self.runner.gradients(images, objective)
        self.mix = torch.cat([chosen[start] for start in range(0, len(images), self.runner.chunk)])
        return found

    def _mix(self, logits: Tensor, weights: Tensor) -> Tensor:
        """Random weights with a sum of zero, since only differences of logits matter.

        The leading classes carry four fifths of their square. The others count too, as a steep one may yet lead.
        """
        lowest = logits.topk(min(MIXED_CLASSES, logits.shape[1])).values[:, -1:]
        sizes = torch.where(logits >= lowest, 1, (MIXED_CLASSES / logits.shape[1] / 4) ** 0.5)
        sizes = sizes * (logits.isfinite() & self.check.traits.live)
        mean = ratio((weights * sizes).sum(1, keepdim=True), sizes.sum(1, keepdim=True))
        return ((weights - mean) * sizes).to(logits)


def cosines(first: Tensor, second: Tensor) -> Tensor:
    """Between each image's two gradients, whatever their scale; 0 if either is zero."""
    unit = LpBall(2).oracle
    return unit(first).mul_(unit(second)).flatten(1).sum(1)


def _cosine(first: Tensor, second: Tensor) -> float:
    return float(cosines(first[None], second[None].to(first)))
