"""What all attacks share: their common settings, and the path from a call to a judged result."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from math import inf
from typing import Any, ClassVar
from zlib import crc32

import torch
from torch import Tensor, nn

from tracenorm.attacks.isolation import evaluating, seeded
from tracenorm.attacks.losses import Loss, as_loss
from tracenorm.attacks.region import Region
from tracenorm.attacks.result import PER_IMAGE, Result
from tracenorm.attacks.search import Search
from tracenorm.attacks.subject import Subject
from tracenorm.attacks.task import Task, checked_task
from tracenorm.attacks.verdict import SCORE_DRAWS, conclude, fooling_rate
from tracenorm.errors import InputError, non_negative
from tracenorm.geometry import Ball, Noise, as_ball
from tracenorm.geometry.regions import read_array

DEFAULT_DRAWS = 8
BLOCK_VALUES = 2**22
"""A search holds the state of this many pixel values at once, so memory does not grow with the call."""
_COUNTS = ("steps", "restarts", "draws", "search_steps", "candidates")
_AMOUNTS = (
    *("eps", "step_size", "momentum", "smoothing"),
    *("overshoot", "confidence", "initial_const", "lipschitz", "effort"),
)


@dataclass(frozen=True, eq=False)
class Attack(ABC):
    """`attack(model, images, labels)` returns a `Result`; with `targets=` the attack is targeted.

    eps:        the radius, in the units of [0, 1] pixels; "8/255" works.
    norm:       "linf", "l2", "l1", "nuclear" or a Ball.
    loss:       "logsumexp", "margin", "cross_entropy", "dlr" or a function of (logits, labels).
    draws:      passes averaged per gradient on a random model (EOT); by default 8.
    early_stop: leave an image once it is fooled, or out of reach. Turn it off for full-strength examples.
    mask:       only pixels where it is not zero may change.
    precision:  of the search: "auto", "float32" or "bfloat16". The verdict is always the model's own.
    """

    eps: Any
    _: KW_ONLY
    norm: str | Ball = "linf"
    loss: str | Loss = "logsumexp"
    seed: int = 0
    draws: int | None = None
    early_stop: bool = True
    mask: Any = None
    precision: str = "auto"

    minimal: ClassVar[bool] = False
    """Whether the attack looks for the smallest perturbation, rather than the strongest within `eps`."""
    adaptive: ClassVar[bool] = False
    """Whether the attack itself falls back on a search without gradients."""

    def __post_init__(self) -> None:
        for name, value in list(vars(self).items()):
            if name in _AMOUNTS and (value is not None or (name == "eps" and not self.minimal)):
                object.__setattr__(self, name, non_negative(name, value))
            if name in _COUNTS and value is not None and not (hasattr(value, "__index__") and value >= 1):
                raise InputError(f"{name}={value!r} is not usable; give a whole number of at least 1.")
        self.require("precision", "auto", "float32", "bfloat16")
        _ = self.ball, self.criterion, self.allowed  # Bad settings fail here, not after a model has loaded.

    def require(self, name: str, *choices: object) -> None:
        if getattr(self, name) not in choices:
            options = ", ".join(map(str, choices))
            raise InputError(f"{type(self).__name__} has no {name}={getattr(self, name)!r}; use one of {options}.")

    def require_ball(self, *names: str) -> None:
        if self.ball.name not in names:
            raise InputError(f"{type(self).__name__} cannot run on the set {self.ball.name}; use {' or '.join(names)}.")

    @cached_property
    def ball(self) -> Ball:
        return as_ball(self.norm)

    @cached_property
    def criterion(self) -> Loss:
        return as_loss(self.loss)

    @cached_property
    def allowed(self) -> Tensor | None:
        """The mask as booleans."""
        return None if self.mask is None else read_array("the mask", self.mask) != 0

    @abstractmethod
    def search(self, search: Search) -> None:
        """Look for adversarial versions of the search's open images."""

    @property
    def planned_steps(self) -> int:
        return getattr(self, "steps", 1) * getattr(self, "restarts", 1)

    def longest_path(self, eps: float) -> float:
        """How far one run at this radius can move, if its steps have a fixed size."""
        return inf

    @property
    def keeps_last(self) -> bool:
        """Whether the published algorithm returns its last iterate, whatever came before."""
        return False

    @property
    def stops_early(self) -> bool:
        """Whether the examples are weaker than the radius allows, so that their mean norms say nothing."""
        return self.early_stop and not self.minimal

    def describe(self) -> dict[str, Any]:
        """The settings as primitives. `norm` names the threat model, mask included."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        mask = None if self.allowed is None else f"mask#{crc32(self.allowed.cpu().numpy().tobytes()):08x}"
        loss = self.loss if isinstance(self.loss, str) else getattr(self.loss, "__name__", type(self.loss).__name__)
        named = {"norm": "-".join(filter(None, (self.ball.name, mask))), "mask": mask, "loss": loss}
        return {"steps": self.planned_steps, "start": "zero"} | values | named

    def __call__(
        self, model: nn.Module | Subject, images: Tensor, labels: Any, targets: Any = None, indices: Any = None
    ) -> Result:
        """`indices` are the images' places in their data set: random draws derive from them and from `seed`."""
        return self.curve(model, images, labels, [self.eps], targets, indices)[0]

    def curve(
        self,
        model: nn.Module | Subject,
        images: Tensor,
        labels: Any,
        radii: Sequence[Any],
        targets: Any = None,
        indices: Any = None,
    ) -> list[Result]:
        """One result per radius. What a smaller radius fooled is not attacked again; a minimal attack runs once."""
        subject = Subject.of(model)
        radii = [inf if eps is None and self.minimal else non_negative("eps", eps) for eps in radii]
        with torch.inference_mode(False):
            task = checked_task(images, labels, targets, indices)
        if not len(task.images):
            none = task.labels
            empty = Result(task.images, none.bool(), none.float(), none.bool(), none, none, none.float())
            return [empty for _ in radii]
        with evaluating(subject.model, subject.device(images)):
            logits = subject.verdict(task.images, self.seed, int(task.indices[0]))
            task.check_classes(logits)
            start = self._unattacked(task, logits)
            if self.minimal:
                found = self._attack(subject, task, logits, start, inf)
                return [_within(found, start, task, eps) for eps in radii]
            results, known = {}, start
            for eps in sorted(set(radii)):
                results[eps] = self._attack(subject, task, logits, known, eps)
                if self.early_stop and not subject.random:
                    known = results[eps]
        return [results[eps] for eps in radii]

    def perturb(self, model: nn.Module, images: Tensor, labels: Any, targets: Any = None) -> Tensor:
        """Adversarial images for training: every image, fresh draws from torch's generator, and no verdict.

        `labels` may be (N, classes) probabilities, for a `loss` that takes them.
        """
        subject = Subject(model)
        with evaluating(model, subject.device(images)):
            soft = isinstance(labels, Tensor) and labels.ndim == 2
            task = checked_task(images, labels.argmax(1) if soft else labels, targets, None)
            task = replace(task, references=labels.detach()) if soft else task
            if self.eps == 0 or not len(images):
                return task.images.clone()
            if self.allowed is not None and self.allowed.ndim == 4 and len(self.allowed) not in (1, len(images)):
                raise InputError(f"The mask is for {len(self.allowed)} images; give one for all, or one for each here.")
            eps, task = inf if self.minimal else self.eps, task.take(slice(None), subject.device(images))
            search = self._new_search(subject, task, eps, int(torch.randint(2**31, ())), judged=self.minimal)
            self.search(search)
            found = torch.where(search.done.view(-1, 1, 1, 1), search.proof, search.best)
            region = replace(search.region, eps=inf if self.eps is None else self.eps)
            return region.shrink(found).clamp_(0, 1).to(images)

    def _new_search(self, subject: Subject, task: Task, eps: float, seed: int, judged: bool = True) -> Search:
        region = Region.around(task.images, task.indices, self.ball, eps, self.allowed)
        # A single step, or steps too short to cross the ball, leave none over to correct bfloat16's errors.
        exact = self.planned_steps == 1 or (judged and self.longest_path(eps) < 2 * eps)
        precision = "float32" if self.precision == "auto" and exact else self.precision
        # Without early stopping every planned step runs, so a copy repays sooner.
        network = subject.searcher(task.images, precision, self.planned_steps * (1 if self.early_stop else 2))
        draws = (self.draws or DEFAULT_DRAWS) if subject.random else 1 if judged else self.draws or 1
        noise, stops = Noise(task.indices).fork(seed), self.early_stop or self.minimal
        return Search(subject, task, region, network, noise, draws=draws, early_stop=stops, judged=judged)

    def _unattacked(self, task: Task, logits: Tensor) -> Result:
        logits = logits.to(task.images.device)
        met, margin = task.met(logits), task.margin(logits)
        correct, ones = logits.argmax(1) == task.labels, torch.ones_like(task.labels)
        return Result(task.images, met, torch.zeros_like(margin), correct, ones, met.long() - 1, margin)

    def _attack(self, subject: Subject, task: Task, logits: Tensor, known: Result, eps: float) -> Result:
        """Attack, block by block, the images that `known` leaves open."""
        outcome = {name: getattr(known, name).clone() for name in PER_IMAGE}
        skips = (self.early_stop or self.minimal) and not subject.random
        open_ = ~(known.success & skips) & (eps > 0)
        device, flags = subject.device(task.images), set()
        size = max(16, BLOCK_VALUES // task.images.shape[1:].numel())
        for first in range(0, len(open_), size):
            block = slice(first, first + size)
            part, attacked = task.take(block, device), open_[block].to(device)
            with seeded(device, "search", self.seed, int(part.indices[0])):
                search = self._new_search(subject, part, eps, self.seed)
                search.done = ~attacked
                search.known_logits = None if subject.random else logits[block]
                if attacked.any():
                    self.search(search)
                found = conclude(search, attacked, self.keeps_last)
            found["passes"] += known.passes[block].to(device)
            for name, values in found.items():
                outcome[name][block][open_[block]] = values[attacked].to(outcome[name])
            if subject.random and eps > 0:
                with seeded(device, "score", self.seed, int(part.indices[0])):
                    outcome["score"][block] = fooling_rate(subject, part, found["images"])
            flags |= search.flags
        if subject.random:
            outcome["success"] = task.met(subject.verdict(outcome["images"], self.seed, int(task.indices[0])))
            outcome["passes"] += SCORE_DRAWS * (eps > 0) + 1
            flags |= {"single_draw"} if search.draws == 1 else set()
        steps = outcome["first_success_step"].masked_fill(known.first_success_step == 0, 0)
        outcome["first_success_step"] = steps.masked_fill(~outcome["success"], -1)
        flags |= subject.flags
        network = search.network
        return Result(
            **outcome,
            flags=tuple(sorted(flags)),
            trusted=not subject.blocks_gradients and not flags & {"single_draw", "nan_gradients", "gradient_free_wins"},
            settings={
                "precision": network.precision,
                "chunk": network.chunk,
                "draws": search.draws,
                "random": subject.random,
            },
        )


def _within(found: Result, clean: Result, task: Task, eps: float) -> Result:
    """A minimal attack's result at one radius: a candidate beyond it gives way to the clean image."""
    near = found.distance <= eps
    success = torch.where(near, found.success, clean.success)
    moved = near & success
    return replace(
        found,
        images=torch.where(moved.view(-1, 1, 1, 1), found.images, task.images),
        success=success,
        distance=found.distance.masked_fill(~moved, 0).masked_fill(~success, inf),
        first_success_step=torch.where(near, found.first_success_step, clean.first_success_step),
        score=found.score.masked_fill(~near, -inf),
    )
