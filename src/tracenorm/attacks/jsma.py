"""JSMA (Papernot et al. 2016) and Maximal JSMA (Wiyatno and Xu 2018): change the most salient pair of features."""

from dataclasses import KW_ONLY, dataclass
from typing import ClassVar

import torch
from torch import Tensor

from tracenorm.attacks.loop import Rule, losses
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.attacks.loop.minimal import MinimalAttack
from tracenorm.attacks.loop.run import run
from tracenorm.attacks.loop.search import Search
from tracenorm.errors import InputError
from tracenorm.geometry import Ball
from tracenorm.geometry.precision import precise, returned

PAIRS_AT_ONCE = 2**22


def best_pair(gain: Tensor, drop: Tensor, free: Tensor) -> tuple[Tensor, Tensor]:
    """The (N,) score and (N, 2) pair of free features with the largest (gain_p + gain_q)(drop_p + drop_q), both > 0.

    The score rises with both sums, so a feature that two others beat in both can be swapped for one of them. That
    leaves the first two Pareto fronts: usually a few dozen features. The score is 0 where no pair qualifies.
    """
    order = gain.masked_fill(~free, -torch.inf).argsort(1, descending=True)
    rest = drop.masked_fill(~free, -torch.inf).gather(1, order)
    fronts = torch.zeros_like(free)
    for _ in range(2):
        earlier = torch.nn.functional.pad(rest.cummax(1).values[:, :-1], (1, 0), value=-torch.inf)
        fronts |= rest > earlier
        rest = rest.masked_fill(fronts, -torch.inf)
    valid, places = fronts.to(torch.uint8).topk(max(1, int(fronts.sum(1).max())))
    features = order.gather(1, places)
    gain, drop = (values.gather(1, features).masked_fill(valid == 0, -torch.inf) for values in (gain, drop))
    score, places = _best_places(precise(gain), precise(drop))
    return returned(score, free.device), features.gather(1, places.to(free.device))


def _best_places(gain: Tensor, drop: Tensor) -> tuple[Tensor, Tensor]:
    """By trying every pair."""
    count, width = gain.shape
    best, pair = gain.new_zeros(count), gain.new_zeros(count, 2, dtype=torch.long)
    for firsts in torch.arange(width, device=gain.device).split(max(1, PAIRS_AT_ONCE // (count * width))):
        gains, drops = ((each[:, firsts, None] + each[:, None]).clamp_(min=0) for each in (gain, drop))
        scores = gains.mul_(drops)
        scores[:, firsts - firsts[0], firsts] = 0
        score, place = scores.flatten(1).max(1)
        found = torch.stack([firsts[place // width], place % width], 1)
        best, pair = torch.maximum(score, best), found.where((score > best)[:, None], pair)
    return best, pair


@dataclass
class SaliencyStep(Rule):
    directions: tuple[int, ...]
    softmax: bool
    theta: float
    candidates: int
    stops_at_once = True
    needs_gradient = False  # It takes its own, and only for the images that are still open.

    def begin(self, batch: Batch, start: Tensor) -> None:
        self.images = start
        self.free = batch.region.clip(start + 1).ne(batch.region.clip(start - 1)).flatten(1)

    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        if step == 0:
            wrong = losses.without(reading.logits, batch.goals)
            others = wrong.topk(min(self.candidates, batch.search.wrong_classes)).indices
            self.classes = torch.cat([batch.goals[:, None], others], 1)
        gains, drops = self._saliency(batch)
        flat = self.images.flatten(1)
        options = [
            (*best_pair(sign * gains[:, k], sign * drops[:, k], self.free & (flat < 1 if sign > 0 else flat > 0)), sign)
            for k in range(gains.shape[1])
            for sign in self.directions
        ]
        scores, pairs, signs = zip(*options, strict=True)
        score, choice = torch.stack(scores).max(0)
        pair = torch.stack(pairs)[choice, torch.arange(len(flat), device=flat.device)]
        self.stuck = score == 0
        change = flat.new_tensor(signs)[choice] * self.theta * ~self.stuck
        self.images = flat.scatter_add(1, pair, change[:, None].expand(-1, 2)).clamp_(0, 1).view_as(self.images)
        self.free = self.free.scatter(1, pair, False)

    def _saliency(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Per class and feature: how an increase helps through that class, and how it helps through all the others."""
        live = batch.search.model.traits.live

        def outputs(logits: Tensor, place: slice) -> Tensor:
            classes = self.classes[place]
            if self.softmax:  # The log-odds rank features as the probability does, and never saturate.
                return torch.stack([-losses.logsumexp(logits, column) for column in classes.T], 1)
            return torch.cat([logits.gather(1, classes), logits.where(live, 0).sum(1, keepdim=True)], 1)

        reading = batch.read_objective(self.images, outputs)
        gradients = reading.gradients.flatten(2)
        if self.softmax:
            odds = outputs(reading.logits, slice(None))
            log_slopes = torch.nn.functional.logsigmoid(odds) + torch.nn.functional.logsigmoid(-odds)
            gains = gradients * log_slopes.softmax(1)[..., None].to(gradients)
            drops = gains.clone()
        else:
            gains, drops = gradients[:, :-1].clone(), gradients[:, :-1] - gradients[:, -1:]
        if not batch.search.problem.targeted:  # The first class is the true one, which should fall.
            gains[:, 0], drops[:, 0] = -gains[:, 0], -drops[:, 0]
        return gains, drops


@dataclass(frozen=True, eq=False)
class JSMA(MinimalAttack):
    """A minimal-norm attack in L0 (Papernot et al. 2016). Each step moves the best pair of features, found exactly.

    Args:
        variant: "+Z", "-Z", "+F" and "-F" raise (+) or lower (-) features, by the saliency of the logits (Z) or of the
            softmax (F). "maximal" and "maximalF" choose the direction too.
        theta: How far a step moves a feature.
        gamma: The largest share of the features that may move.
        candidates: How many wrong classes an untargeted maximal variant considers beside the true one.
    """

    _: KW_ONLY
    norm: str | Ball = "l0"
    variant: str = "maximalF"
    theta: float = 1.0
    gamma: float = 1.0
    candidates: int = 9
    precision: str = "float32"  # Rounded gradients would tie, and change which pair is best.
    counts_changes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        self.require("norm", "l0")
        self.require("variant", "+Z", "-Z", "+F", "-F", "maximal", "maximalF")
        if not (0 < self.theta <= 1 and 0 < self.gamma <= 1):
            raise InputError(
                f"theta={self.theta}, gamma={self.gamma} are out of range; give values above 0 and up to 1."
            )

    @property
    def planned_steps(self) -> int:
        return 50

    def search(self, search: Search) -> None:
        directions = {"+": (1,), "-": (-1,)}.get(self.variant[0], (1, -1))
        others = self.candidates if len(directions) == 2 and not search.problem.targeted else 0
        batch = Batch.of(search, search.open_rows(), self.criterion)
        rule = SaliencyStep(directions, self.variant.endswith("F"), self.theta, others)
        run(batch, rule, int(search.region.clean.shape[1:].numel() * self.gamma / 2), batch.region.clean)
