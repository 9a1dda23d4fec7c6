"""Adversarial images on the 8-bit grid that still lie in the ball, and are judged there."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tracenorm.attacks import Attack, BlindSpot, Result
from tracenorm.attacks.blind_spot import unwrapped
from tracenorm.attacks.loop.problem import Problem
from tracenorm.geometry import Region
from tracenorm.geometry.ball import per_image
from tracenorm.geometry.precision import precise
from tracenorm.runtime import ReferenceModel
from tracenorm.runtime.adapter import Model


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
        whole_levels = precise(((trial - region.clean) * 255).round())
        fits = (region.ball.norm(whole_levels / 255) <= region.eps * (1 + 1e-9)).to(trial.device)
        best = trial.where(per_image(fits), best)
        low, high = scale.where(fits, low), high.where(fits, scale)
        scale = (low + high) / 2
    return best


def to_bytes(
    attack: Attack | BlindSpot,
    model: Model | ReferenceModel,
    images: Tensor,
    labels: Any,
    result: Result,
    targets: Any = None,
    indices: Any = None,
) -> Result:
    """The result after 8-bit rounding. An image that rounding spoils is attacked again at full strength."""
    attack, images = unwrapped(attack, images)
    reference = ReferenceModel.of(model)
    with reference.evaluating(images):
        reference.examine(images, attack.seed)
        problem = Problem.checked(_rounded(images.float()), labels, targets, indices, attack.threat, attack.seed)
        region = problem.region()

        def judged(candidates: Tensor) -> Tensor:
            return reference.verdict(candidates, attack.seed, problem.indices).to(candidates.device)

        # Only the attack's own change is carried over to the rounded clean image.
        moved = problem.images + (result.images - images).float()
        best = snap(region, moved, 0)
        logits = judged(best)
        spoiled = (result.success & ~problem.is_success(logits)).nonzero()[:, 0]
        # A random model gets one candidate, since a second look would be a second chance.
        if len(spoiled) and not reference.traits.random:
            part, around = problem.take(spoiled), region.take(spoiled)
            if attack.minimal:
                trials = [(around.clean.lerp(moved[spoiled], 1.05 * 1.3**k), 0.0) for k in range(8)]
            else:
                strongest = replace(attack, early_stop=False)(
                    reference, part.images, part.labels, part.targets, part.indices
                )
                trials = [(strongest.images, dead_zone) for dead_zone in (0, 0.75, 1, 1.5, 2.5)]
            for source, dead_zone in trials:
                trial = snap(around, source, dead_zone)
                outputs = judged(trial)
                won = part.is_success(outputs) & ~part.is_success(logits[spoiled])
                best[spoiled[won]], logits[spoiled[won]] = trial[won], outputs[won]
        success, distance = problem.is_success(logits), region.distance(best).to(result.distance)
        return replace(
            result,
            images=best,
            success=success,
            distance=distance.masked_fill(~success, torch.inf) if attack.minimal else distance,
        )
