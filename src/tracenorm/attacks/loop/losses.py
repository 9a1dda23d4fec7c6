"""Losses from (N, K) logits and (N,) classes to (N,) values that rise as the class loses.

A targeted attack ascends `towards(loss, logits, targets)`.
"""

from collections.abc import Callable
from math import inf

from torch import Tensor
from torch.nn import functional

from tracenorm.errors import InputError

Loss = Callable[[Tensor, Tensor], Tensor]
MASKED = 1e8
"""A class this far below the top is masked, since logits are read in units that keep them far closer."""


def logit_of(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.gather(1, classes[:, None])[:, 0]


def without(logits: Tensor, classes: Tensor) -> Tensor:
    return logits.scatter(1, classes[:, None], -inf)


def class_margins(logits: Tensor, classes: Tensor) -> Tensor:
    """z_j - z_y for every class j, and minus infinity for y itself."""
    return without(logits - logit_of(logits, classes)[:, None], classes)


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
    return _relative(margin(logits, classes), logits, slice(2, 3))


def towards(loss: Loss, logits: Tensor, targets: Tensor) -> Tensor:
    """Minus the loss of the targets.

    DLR's denominator is then z_(1) - (z_(3) + z_(4)) / 2, as published: its usual one equals the margin, and so
    leaves no gradient, whenever the target comes third.
    """
    return -_relative(margin(logits, targets), logits, slice(2, 4)) if loss is dlr else -loss(logits, targets)


def _relative(margins: Tensor, logits: Tensor, ranks: slice) -> Tensor:
    """The margins over the top logit's lead on the mean of these ranks; unchanged with too few unmasked classes."""
    if logits.shape[1] < ranks.stop:
        return margins
    top = logits.topk(ranks.stop).values
    lead = top[:, 0] - top[:, ranks].mean(1)
    return margins / (lead + 1e-12).where(lead < MASKED, 1)


_NAMED: dict[str, Loss] = {"ce": cross_entropy} | {f.__name__: f for f in (logsumexp, margin, cross_entropy, dlr)}


def as_loss(loss: str | Loss) -> Loss:
    if callable(loss):
        return loss
    if str(loss).lower() not in _NAMED:
        raise InputError(f"loss={loss!r} is unknown; use {', '.join(_NAMED)} or a function of (logits, labels).")
    return _NAMED[loss.lower()]
