"""A call's images, searched block by block so that memory stays flat, and gathered into one result."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from tracenorm.attacks.loop.problem import Problem
from tracenorm.attacks.loop.result import Result
from tracenorm.attacks.loop.search import Search
from tracenorm.runtime import ReferenceModel
from tracenorm.runtime.devices import images_per_block
from tracenorm.runtime.isolation import seeded

SearchBlock = Callable[[Problem, Tensor, Tensor], tuple[Search, dict[str, Tensor]]]
"""From a block, its images that are fooled already and its clean logits to the finished search and its outcomes."""

_FOUND = ("images", "success", "distance", "passes", "first_success_step", "score")


def unattacked(problem: Problem, logits: Tensor) -> Result:
    logits = logits.to(problem.images.device)
    success, margin = problem.is_success(logits), problem.margin(logits)
    correct, passes = logits.argmax(1) == problem.labels, torch.ones_like(problem.labels)
    distance, first_step = torch.zeros_like(margin), success.long() - 1
    return Result(problem.images, success, distance, correct, passes, first_step, margin, correct & ~success)


def attack_in_blocks(
    model: ReferenceModel, problem: Problem, logits: Tensor, known: Result, search_block: SearchBlock
) -> Result:
    """The images that a search skips keep the outcomes that they have in `known`."""
    outcomes = {name: getattr(known, name).clone() for name in _FOUND}
    extras = {name: values.clone() for name, values in known.extras.items()}
    device, flags = model.device(problem.images), set(known.flags)
    size = images_per_block(problem.images.shape[1:], device)
    for first in range(0, len(problem.images), size):
        rows = slice(first, first + size)
        block = problem.take(rows, device)
        with seeded(device, "search", problem.seed, int(block.indices[0]) if model.traits.random else 0):
            search, found = search_block(block, known.success[rows].to(device), logits[rows])
        found["passes"] += known.passes[rows].to(device)
        for name, values in found.items():
            _fill(outcomes[name][rows], values, ~search.skipped)
        for name, values in search.extras.items():
            extras.setdefault(name, torch.zeros_like(known.success, dtype=values.dtype))[rows] = values
        flags |= search.flags
    steps = outcomes["first_success_step"].masked_fill(known.first_success_step == 0, 0)
    outcomes["first_success_step"] = steps.masked_fill(~outcomes["success"], -1)
    runner = search.source.runner
    settings: dict[str, Any] = known.settings | {"precision": runner.precision, "chunk": runner.chunk}
    return with_robustness(
        model, problem, replace(known, **outcomes, flags=tuple(sorted(flags)), settings=settings, extras=extras)
    )


def with_robustness(model: ReferenceModel, problem: Problem, result: Result) -> Result:
    robust = ~result.success
    if problem.targeted:  # Missing the target is not the same as keeping the label.
        robust &= (
            model.verdict(result.images, problem.seed, problem.indices).argmax(1).to(robust.device) == problem.labels
        )
    # A random model gets one look at each image, not a second one at its clean version.
    return replace(result, robust=robust if model.traits.random else robust & result.clean_correct)


def _fill(target: Tensor, values: Tensor, chosen: Tensor) -> None:
    chosen = chosen.to(target.device).view(-1, *[1] * (target.ndim - 1))
    torch.where(chosen, values.to(target), target, out=target)
