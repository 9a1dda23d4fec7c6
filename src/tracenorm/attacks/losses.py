"""Losses from (N, K) logits and (N,) classes to (N,) values that rise as the class loses.

A targeted attack descends the loss of its target.
"""

from collections.abc import Callable
from math import inf

from torch import Tensor
from torch.nn import functional

from tracenorm.errors import InputError

Loss = Callable[[Tensor, Tensor], Tensor]


def logit_of(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def without(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.scatter(1, classes[:, None], -inf)


def logsumexp(logits: Tensor, classes: Tensor) -> Tensor:
    """log sum_{j != y} exp z_j - z_y: cross-entropy's gradient direction, but it never saturates."""
    return without(logits, classes).logsumexp(1) - logit_of(logits, classes)


def margin(logits: Tensor, classes: Tensor) -> Tensor:
    """max_{j != y} z_j - z_y."""
    return without(logits, classes).amax(1) - logit_of(logits, classes)


def cross_entropy(logits: Tensor, classes: Tensor) -> Tensor:
    return functional.cross_entropy(logits, classes, reduction="none")


def dlr(logits: Tensor, classes: Tensor) -> Tensor:
    """The margin over z_(1) - z_(3) (Croce and Hein 2020); with two classes, the margin itself."""
    if logits.shape[1] < 3:
        return margin(logits, classes)
    top = logits.topk(3).values
    return margin(logits, classes) / (top[:, 0] - top[:, 2] + 1e-12)


_NAMED: dict[str, Loss] = {"ce": cross_entropy} | {f.__name__: f for f in (logsumexp, margin, cross_entropy, dlr)}


def as_loss(loss: str | Loss) -> Loss:
    if callable(loss):
        return loss
    if str(loss).lower() not in _NAMED:
        raise InputError(f"loss={loss!r} is unknown; use {', '.join(_NAMED)} or a function of (logits, labels).")
    return _NAMED[loss.lower()]
