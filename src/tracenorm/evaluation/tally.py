"""What one attack does to one chunk of images, and the sum of that over chunks and processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tracenorm.attacks import Result
from tracenorm.attacks.blind_spot import unwrapped
from tracenorm.evaluation.chunks import Chunk
from tracenorm.evaluation.suite import AnyAttack
from tracenorm.flags import is_trusted
from tracenorm.geometry import measure
from tracenorm.results import Examples, Outcomes
from tracenorm.runtime import ReferenceModel


@dataclass(frozen=True)
class Tally:
    """One attack at one radius, on some images. Only the tally of all the images has examples and `auto_gain`."""

    outcomes: Outcomes
    flags: Sequence[str]
    settings: dict[str, Any]
    seconds: float
    examples: Examples | None = None
    auto_gain: float | None = None

    @property
    def trusted(self) -> bool:
        return is_trusted(self.flags)


def tally(attack: AnyAttack, model: ReferenceModel, chunk: Chunk, result: Result, seconds: float) -> Tally:
    names = ("clean_correct", "success", "distance", "passes", "first_success_step", "score")
    columns = {"index": chunk.indices, "label": chunk.labels} | {name: getattr(result, name) for name in names}
    columns |= measure(result.images - unwrapped(attack, chunk.images)[1]) | result.extras
    if chunk.targets is None:
        columns["robust"] = ~result.success
    else:
        # Missing the target is not the same as keeping the label.
        kept = model.predict(result.images, attack.seed or 0, chunk.indices) == chunk.labels
        columns |= {"target": chunk.targets, "robust": kept & ~result.success}
    if not model.traits.random:
        columns["robust"] = columns["robust"] & result.clean_correct
    outcomes = {name: as_array(column) for name, column in columns.items()}
    return Tally(outcomes, result.flags, result.settings, seconds)


def add_up(parts: Sequence[Tally]) -> Tally:
    """The tally of all the parts' images, in order of index."""
    order = np.concatenate([part.outcomes["index"] for part in parts]).argsort()
    first = min(parts, key=lambda part: part.outcomes["index"].min())
    # An attack gives its extras only where it had an image to search.
    kinds = {name: column.dtype for part in parts for name, column in part.outcomes.items()}
    filled = [
        {name: np.zeros(len(p.outcomes["index"]), kind) for name, kind in kinds.items()} | p.outcomes for p in parts
    ]
    return Tally(
        {name: np.concatenate([outcomes[name] for outcomes in filled])[order] for name in kinds},
        sorted({flag for part in parts for flag in part.flags}),
        first.settings,
        sum(part.seconds for part in parts),
    )


def as_array(tensor: Tensor) -> np.ndarray:
    """A copy that owns its memory, so that it does not keep a larger tensor alive. NumPy has no bfloat16."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()
