"""Adversarial images on the 8-bit grid that still lie in the ball, and are judged there."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from tracenorm.attacks.base import Attack
from tracenorm.attacks.blind_spot import BlindSpot, unwrapped
from tracenorm.attacks.isolation import evaluating
from tracenorm.attacks.region import Region
from tracenorm.attacks.result import Result
from tracenorm.attacks.subject import Subject
from tracenorm.attacks.task import checked_task
from tracenorm.geometry.ball import per_image


def _rounded(images: Tensor) -> Tensor:
    return (images * 255).round() / 255


def snap(region: Region, images: Tensor, dead_zone: float) -> Tensor:
    """The largest multiple of the perturbation that is in the ball after rounding.

    Changes under `dead_zone` levels are dropped: scattered single levels cost much nuclear norm and gain little.
    """
    levels = (images - region.clean) * 255
    best, scale = region.clean, levels.new_ones(len(levels))
    low, high = torch.zeros_like(scale), 2 * scale
    for _ in range(8 if region.eps < torch.inf else 1):
        scaled = per_image(scale) * levels
        trial = _rounded(region.clip(region.clean + scaled * (scaled.abs() >= dead_zone) / 255))
        # Bytes divided by 255 are not exact in float32, so the distance is taken between whole levels.
        fits = region.ball.norm(((trial - region.clean) * 255).round().double() / 255) <= region.eps * (1 + 1e-9)
        best = trial.where(per_image(fits), best)
        low, high = scale.where(fits, low), high.where(fits, scale)
        scale = (low + high) / 2
    return best


def to_bytes(
    attack: Attack | BlindSpot,
    model: nn.Module | Subject,
    images: Tensor,
    labels: Any,
    result: Result,
    targets: Any = None,
    indices: Any = None,
) -> Result:
    """The result after 8-bit rounding. An image that rounding spoils is attacked again at full strength."""
    attack, images = unwrapped(attack, images)
    subject = Subject.of(model)
    with evaluating(subject.model, subject.device(images)):
        task = checked_task(_rounded(images.float()), labels, targets, indices)
        eps = torch.inf if attack.eps is None else attack.eps
        region = Region.around(task.images, task.indices, attack.ball, eps, attack.allowed)

        def judged(candidates: Tensor) -> Tensor:
            return subject.verdict(candidates, attack.seed, int(task.indices[0])).to(candidates.device)

        # Only the attack's own change is carried over to the rounded clean image.
        moved = task.images + (result.images - images).float()
        best = snap(region, moved, 0)
        logits = judged(best)
        spoiled = (result.success & ~task.met(logits)).nonzero()[:, 0]
        # A random model gets one candidate, since a second look would be a second chance.
        if len(spoiled) and not subject.random:
            part, around = task.take(spoiled), region.take(spoiled)
            if attack.minimal:
                trials = [(around.clean.lerp(moved[spoiled], 1.05 * 1.3**k), 0.0) for k in range(8)]
            else:
                goals = part.goals if task.targeted else None
                strongest = replace(attack, early_stop=False)(subject, part.images, part.labels, goals, part.indices)
                trials = [(strongest.images, dead_zone) for dead_zone in (0, 0.75, 1, 1.5, 2.5)]
            for source, dead_zone in trials:
                trial = snap(around, source, dead_zone)
                outputs = judged(trial)
                won = part.met(outputs) & ~part.met(logits[spoiled])
                best[spoiled[won]], logits[spoiled[won]] = trial[won], outputs[won]
        success, distance = task.met(logits), region.distance(best).to(result.distance)
        return replace(
            result,
            images=best,
            success=success,
            distance=distance.masked_fill(~success, torch.inf) if attack.minimal else distance,
        )
