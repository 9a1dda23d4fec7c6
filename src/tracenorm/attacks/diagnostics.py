"""Checks for a false result that cost model passes, and so run on a few of the images that an attack left standing."""

from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from tracenorm.attacks.base import Attack
from tracenorm.attacks.blind_spot import BlindSpot, unwrapped
from tracenorm.attacks.gradient import FGM, PGD
from tracenorm.attacks.result import Result
from tracenorm.attacks.square import Square
from tracenorm.attacks.subject import Subject
from tracenorm.attacks.task import checked_task

SAMPLE = 16
ALARM = 0.25
"""The share of the checked survivors that a weaker attack must fool. A stray image or two is ordinary luck."""


def diagnose(
    model: nn.Module | Subject,
    images: Tensor,
    labels: Any,
    attack: Attack | BlindSpot,
    result: Result,
    targets: Any = None,
    indices: Any = None,
) -> Result:
    """The result with more flags, if a weaker attack beats it or gradients fail at an unbounded radius."""
    attack, images = unwrapped(attack, images)
    subject = Subject.of(model)
    # A random model's survivors are those that most draws get right, not those that one draw did.
    standing = result.score < 0.2 if subject.random else ~result.success
    rows = (standing & result.clean_correct).nonzero()[: max(4, min(SAMPLE, 2**16 // images.shape[2:].numel())), 0]
    if attack.eps == 0 or not len(rows):
        return result
    task = checked_task(images, labels, targets, indices).take(rows)

    def share_fooled(probe: Attack) -> float:
        found = probe(subject, task.images, task.labels, task.goals if task.targeted else None, task.indices)
        fooled = found.score > 0.7 if subject.random else found.success
        return float(fooled.sum()) / max(len(rows), 1 / ALARM + 1)

    flags = []
    same: dict[str, Any] = {"seed": attack.seed, "mask": attack.mask, "draws": 4}
    if attack.eps is not None and attack.planned_steps > 1 and attack.ball.name != "l0":
        if share_fooled(FGM(attack.eps, norm=attack.ball, **same)) >= ALARM:
            flags.append("one_step_wins")
        if not attack.adaptive and share_fooled(Square(attack.eps, 60, norm=attack.ball, **same)) >= ALARM:
            flags.append("gradient_free_wins")
    must_fall = attack.mask is None and targets is None and len(rows) > 1 / ALARM
    if must_fall and share_fooled(PGD(1.0, 30, start="zero", **same)) < 1 - ALARM:
        flags.append("unbounded_fails")
    return replace(result, flags=(*result.flags, *flags), trusted=result.trusted and not flags)
