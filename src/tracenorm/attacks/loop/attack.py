"""What all attacks share: their settings, and the paths from a call to a judged result or to training images."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from math import inf
from typing import Any, ClassVar

import torch
from torch import Tensor

from tracenorm.attacks.loop.blocks import attack_in_blocks, unattacked
from tracenorm.attacks.loop.gradients import GradientSource
from tracenorm.attacks.loop.losses import Loss, as_loss
from tracenorm.attacks.loop.problem import Problem
from tracenorm.attacks.loop.result import Result
from tracenorm.attacks.loop.search import Search
from tracenorm.errors import InputError, non_negative
from tracenorm.geometry import Ball, Mask, ThreatModel, as_ball
from tracenorm.geometry.digest import digest
from tracenorm.runtime import ReferenceModel
from tracenorm.runtime.adapter import Model
from tracenorm.runtime.runner import NoGradientError
from tracenorm.runtime.stand_ins import GradientRoute

DEFAULT_DRAWS = 8
COPY_WORTH = 200_000
"""Pixels times planned steps from which a fast copy repays its making."""
MOST = {"steps": 10**7, "restarts": 10**4, "draws": 10**4, "search_steps": 10**3, "candidates": 10**6}
"""The settings that are counts, and their limits."""
MOST_EFFORT = 1000
_AMOUNTS = ("step_size", "momentum", "smoothing", "overshoot", "confidence", "initial_const", "lipschitz", "effort")


@dataclass(frozen=True, eq=False)
class Attack(ABC):
    """The base of all attacks. `attack(model, images, labels)` returns a `Result`; with `targets=` it is targeted.

    An attack takes any number of images, and batches the model's passes itself.

    Args:
        eps: The radius, in the units of [0, 1] pixels. "8/255" works, and 0 returns the input. A minimal-norm attack
            needs none.
        norm: "linf", "l2", "l1", "nuclear" or a `Ball`. `Auto` and `MinNorm` also take "l0" and "pixels".
        loss: "logsumexp", "margin", "cross_entropy", "dlr" or a function of (logits, labels). The first has the
            direction of cross-entropy, but never saturates.
        seed: Random draws derive from it and from each image's index.
        draws: The passes that are averaged for each gradient of a random model (EOT). None means 8.
        early_stop: Whether to leave an image once it is fooled or out of reach. Turn it off for full-strength examples.
        mask: The pixels that may change: a rectangle (top, left, height, width), a PNG or .npy file, or an array that
            is not zero there. An array is (H, W), or (N, 1 or C, H, W) with a row for each index.
        precision: That of the search: "float32", "bfloat16", or "auto", which takes bfloat16 where the hardware has it,
            the copy stays faithful and the steps can cross the ball. The verdict is always the model's own.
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
    uses_gradients: ClassVar[bool] = True
    adaptive: ClassVar[bool] = False
    """Whether the attack itself falls back on a search without gradients."""
    counts_changes: ClassVar[bool] = False
    """Whether the attack serves the sets "l0" and "pixels"."""
    revision: ClassVar[int] = 1
    """It rises when the attack gets stronger, so that stored results are not taken for today's."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "eps", self._radius(self.eps))
        for name, value in list(vars(self).items()):
            if name in _AMOUNTS and value is not None:
                object.__setattr__(self, name, non_negative(name, value))
            if name in MOST and value is not None and not (hasattr(value, "__index__") and 1 <= value <= MOST[name]):
                raise InputError(f"{name}={value!r} is not usable; give a whole number from 1 to {MOST[name]:,}.")
        if (effort := vars(self).get("effort", 0)) > MOST_EFFORT:
            raise InputError(f"effort={effort:g} is past the limit of {MOST_EFFORT:,}; 10 is already a long search.")
        self.require("precision", "auto", "float32", "bfloat16")
        _ = self.threat, self.criterion  # Bad settings fail here, not after a model has loaded.
        if not (self.ball.is_norm or self.counts_changes):
            raise InputError(f"{type(self).__name__} cannot run on the set {self.ball.name}; use Auto or MinNorm.")

    def require(self, name: str, *choices: object) -> None:
        if getattr(self, name) not in choices:
            options = ", ".join(map(str, choices))
            raise InputError(f"{type(self).__name__} has no {name}={getattr(self, name)!r}; use one of {options}.")

    def require_ball(self, *names: str) -> None:
        if self.ball.name not in names:
            raise InputError(f"{type(self).__name__} cannot run on the set {self.ball.name}; use {' or '.join(names)}.")

    def require_projection(self) -> None:
        if not self.ball.has_projection:
            raise InputError(
                f"{type(self).__name__} needs an exact projection, which the set {self.ball.name} lacks; "
                "use FWNucl or Auto."
            )

    @cached_property
    def ball(self) -> Ball:
        return as_ball(self.norm)

    @cached_property
    def threat(self) -> ThreatModel:
        mask = None if self.mask is None else Mask.read(self.mask)
        return ThreatModel(self.ball, inf if self.eps is None else self.eps, mask)

    @cached_property
    def criterion(self) -> Loss:
        return as_loss(self.loss)

    @abstractmethod
    def search(self, search: Search) -> None:
        """Look for adversarial versions of the search's open images."""

    @property
    def planned_steps(self) -> int:
        """About how many steps an image takes if it is never fooled."""
        return 1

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
        return self.early_stop

    def describe(self) -> dict[str, Any]:
        """The settings as primitives. `norm` names the threat model, mask included."""
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        loss = self.loss if isinstance(self.loss, str) else getattr(self.loss, "__name__", "loss") + digest(self.loss)
        named = {"norm": self.threat.name, "mask": self.threat.mask and self.threat.mask.name, "loss": loss}
        return {"steps": None, "start": "zero"} | values | named | {"revision": self.revision}

    def __call__(
        self, model: Model | ReferenceModel, images: Tensor, labels: Any, targets: Any = None, indices: Any = None
    ) -> Result:
        """`indices` are the images' places in their data set: random draws derive from them and from `seed`."""
        return self.curve(model, images, labels, [self.eps], targets, indices)[0]

    def curve(
        self,
        model: Model | ReferenceModel,
        images: Tensor,
        labels: Any,
        radii: Sequence[Any],
        targets: Any = None,
        indices: Any = None,
    ) -> list[Result]:
        """One result per radius. What a smaller radius fooled is not attacked again; a minimal attack runs once."""
        model, radii = ReferenceModel.of(model), [self._radius(eps) for eps in radii]
        problem = Problem.checked(images, labels, targets, indices, self.threat, self.seed)
        if not len(images):
            return [unattacked(problem, images.new_zeros(0, 2))] * len(radii)
        model.examine(problem.images, self.seed)
        return model.undisturbed(images, lambda: self._judged(model, problem, radii))

    def perturb(self, model: Model | ReferenceModel, images: Tensor, labels: Any, targets: Any = None) -> Tensor:
        """Adversarial images for training: every image, fresh draws from torch's generator, and no verdict.

        `labels` may be (N, classes) probabilities, for a `loss` that takes them.
        """
        model, soft = ReferenceModel.of(model), isinstance(labels, Tensor) and labels.ndim == 2
        problem = Problem.checked(images, labels.argmax(1) if soft else labels, targets, None, self.threat, self.seed)
        if self.eps == 0 or not len(images):
            return problem.images.clone()
        if (mask := self.threat.mask) is not None and mask.count not in (1, len(images)):
            raise InputError(f"The mask is for {mask.count} images; give one for all, or one for each here.")
        problem = replace(problem, seed=int(torch.randint(2**31, ())), soft_labels=labels.detach() if soft else None)
        with model.evaluating(images):
            model.examine(problem.images, self.seed, rescale=False)
            search = self._search_for_training(model, problem.take(slice(None), model.device(images)))
            if search.flags & {"zero_gradients", "missing_gradients"} and "bpda" not in search.flags:
                self._require_a_way_without_gradients(search)
            self.search(search)
            if "nan_logits" in search.source.flags():
                raise InputError("The model returned NaN under attack; if training diverged, lower the learning rate.")
            found = search.verdict.examples.where(search.done.view(-1, 1, 1, 1), search.best.images)
            return replace(search.region, eps=self.threat.eps).shrink(found).clamp_(0, 1).to(images)

    def _radius(self, eps: Any) -> Any:
        return non_negative("eps", eps)

    def _draws(self, model: ReferenceModel) -> int:
        return (self.draws or DEFAULT_DRAWS) if model.traits.random else 1

    def _judged(self, model: ReferenceModel, problem: Problem, radii: Sequence[Any]) -> list[Result]:
        logits, runner = model.verdict(problem.images, self.seed, problem.indices), model.runner(problem.images)
        problem.check_classes(logits)
        settings: dict[str, Any] = {"precision": runner.precision, "chunk": runner.chunk}
        settings |= {"draws": self._draws(model), "random": model.traits.random}
        clean = replace(unattacked(problem, logits), flags=tuple(sorted(model.traits.flags)), settings=settings)
        return self._at_radii(model, problem, logits, clean, radii)

    def _at_radii(
        self, model: ReferenceModel, problem: Problem, logits: Tensor, clean: Result, radii: Sequence[Any]
    ) -> list[Result]:
        results, known = {0: clean}, clean
        for eps in sorted(set(radii) - {0}):
            results[eps] = self._attack(model, problem.at(eps), logits, known)
            if self.early_stop and not model.traits.random:
                known = results[eps]
        return [results[eps] if eps else replace(clean, images=clean.images.clone()) for eps in radii]

    def _attack(self, model: ReferenceModel, problem: Problem, logits: Tensor, known: Result) -> Result:
        def search_block(block: Problem, skipped: Tensor, clean_logits: Tensor) -> tuple[Search, dict[str, Tensor]]:
            search = self._new_search(model, block, self._draws(model), judged=True)
            search.known_logits = clean_logits
            if search.stops_early:
                search.skipped = skipped
            if len(search.open_rows()):
                self.search(search)
            return search, search.conclude(self.keeps_last)

        return attack_in_blocks(model, problem, logits, known, search_block)

    def _search_for_training(self, model: ReferenceModel, problem: Problem) -> Search:
        return self._new_search(model, problem, self.draws or 1, judged=False)

    def _require_a_way_without_gradients(self, search: Search) -> None:
        """Else training would go on with clean images. A collapsed network is flat, and may yet recover."""
        uses_bpda = search.source.runner.forward is not search.model.module and search.source.exists
        if not (self.adaptive or uses_bpda or (search.model.traits.constant and search.source.exists)):
            raise NoGradientError

    def _new_search(self, model: ReferenceModel, problem: Problem, draws: int, judged: bool) -> Search:
        region, images = problem.region(), problem.images
        scale = region.pixel_scale()
        route = model.stand_ins.gradient_route(scale, self.adaptive) if self.uses_gradients else GradientRoute()
        runner = route.bpda or model.runner(images)
        # Without early stopping every planned step runs, so a copy repays sooner.
        work = len(images) * images.shape[2:].numel() * self.planned_steps * (1 if self.early_stop else 2)
        if not route.flags and (work >= COPY_WORTH or self.precision == "bfloat16"):
            # A single step, or steps too short to cross the ball, leave none over to correct bfloat16's errors.
            exact = self.planned_steps == 1 or (judged and self.longest_path(region.eps) < 2 * region.eps)
            precision = "float32" if self.precision == "auto" and exact else self.precision
            runner = model.stand_ins.fast_copy(images, precision, scale, self.uses_gradients) or runner
        source = GradientSource(problem, region.mask, runner, draws, route.exists)
        early_stop = self.early_stop or self.minimal
        return Search(model, problem, region, source, flags=set(route.flags), early_stop=early_stop, judged=judged)
