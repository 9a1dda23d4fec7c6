"""What one attack does to one chunk of images, and the sum of that over chunks and processes."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tracenorm.attacks import Attack, BlindSpot, Result
from tracenorm.attacks.blind_spot import unwrapped
from tracenorm.geometry import measure
from tracenorm.results import Examples, Outcomes
from tracenorm.runtime import ReferenceModel

AnyAttack = Attack | BlindSpot
EXAMPLES = 6


class Chunk(NamedTuple):
    """Images of one shape that are attacked together."""

    images: Tensor
    labels: Tensor
    indices: Tensor  # positions in the data set; the attack's draws derive from them
    targets: Tensor | None = None
    first: bool = False  # the costlier diagnostics and the example images come from one chunk alone


def images_per_chunk(shape: Sequence[int], device: torch.device) -> int:
    """How many images of this shape to attack together: enough to keep the model's batches full as images drop out."""
    values = torch.Size(shape).numel()
    return max(32, min(1000, 3_072_000 // values)) * (4 if device.type == "cuda" else 1)


@dataclass(frozen=True)
class Tally:
    """One attack at one radius, on some images."""

    outcomes: Outcomes
    flags: Sequence[str]
    trusted: bool
    settings: dict[str, Any]
    seconds: float
    examples: Examples | None = None


def tally(attack: AnyAttack, subject: ReferenceModel, chunk: Chunk, result: Result, seconds: float) -> Tally:
    names = ("clean_correct", "success", "distance", "passes", "first_success_step", "score")
    columns = {"index": chunk.indices, "label": chunk.labels} | {name: getattr(result, name) for name in names}
    chunk = chunk._replace(images=unwrapped(attack, chunk.images)[1])
    columns |= measure(result.images - chunk.images) | result.extras
    if chunk.targets is None:
        columns["robust"] = ~result.success
    else:
        # Missing the target is not the same as keeping the label.
        kept = subject.predict(result.images, attack.seed or 0, chunk.indices) == chunk.labels
        columns |= {"target": chunk.targets, "robust": kept & ~result.success}
    if not subject.traits.random:
        columns["robust"] = columns["robust"] & result.clean_correct
    examples = _examples(attack, subject, chunk, result) if chunk.first else None
    outcomes = {name: as_array(column) for name, column in columns.items()}
    return Tally(outcomes, result.flags, result.trusted, result.settings, seconds, examples)


def add_up(parts: Sequence[Tally]) -> Tally:
    """The tally of all the parts' images, in order of index."""
    order = np.concatenate([part.outcomes["index"] for part in parts]).argsort()
    return Tally(
        {name: np.concatenate([part.outcomes[name] for part in parts])[order] for name in parts[0].outcomes},
        sorted({flag for part in parts for flag in part.flags}),
        all(part.trusted for part in parts),
        parts[0].settings | {"random": any(part.settings["random"] for part in parts)},
        sum(part.seconds for part in parts),
        next((part.examples for part in parts if part.examples), None),
    )


def as_array(tensor: Tensor) -> np.ndarray:
    """A copy that owns its memory, so that it does not keep a larger tensor alive. NumPy has no bfloat16."""
    return (tensor.float() if tensor.dtype == torch.bfloat16 else tensor).numpy(force=True).copy()


def _examples(attack: AnyAttack, subject: ReferenceModel, chunk: Chunk, result: Result) -> Examples:
    # Images that the attack itself fooled come first; those that were wrong from the start show nothing.
    interest = result.clean_correct.int() * (1 + result.success.int())
    shown = interest.argsort(descending=True, stable=True)[:EXAMPLES]
    indices, adversarial = chunk.indices[shown], result.images[shown]
    predictions = subject.predict(adversarial, attack.seed or 0, indices)
    columns = (indices, chunk.labels[shown], predictions, result.success[shown], chunk.images[shown], adversarial)
    return Examples._make([*map(as_array, columns), (), None])
