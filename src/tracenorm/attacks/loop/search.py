"""One attack's work on one block of images: its gradient source, its best candidates and its verdict."""

from functools import cached_property

import torch
from torch import Tensor

from tracenorm.attacks.loop.best import BestSoFar
from tracenorm.attacks.loop.gradients import GradientSource, Reading
from tracenorm.attacks.loop.problem import Problem
from tracenorm.attacks.loop.verdict import verdict_for
from tracenorm.flags import faults
from tracenorm.geometry import Noise, Region
from tracenorm.runtime import ReferenceModel
from tracenorm.runtime.optimize.fast_copy import FastCopy
from tracenorm.runtime.runner import Runner

CLEAR_PROMISE = 2
"""A step is expected to succeed if, to first order, it gains this many times what the margin lacks."""


class Search:
    """With `judged=False`, as in training, no image is ever called fooled."""

    def __init__(
        self,
        model: ReferenceModel,
        problem: Problem,
        region: Region,
        source: GradientSource,
        *,
        flags: set[str],
        early_stop: bool,
        judged: bool,
    ) -> None:
        self.model, self.problem, self.region, self.source = model, problem, region, source
        self.flags, self.early_stop, self.judged = flags, early_stop, judged
        self.best = BestSoFar(region.clean)
        self.verdict = verdict_for(model)(model, problem, region, source)
        self.noise = Noise(problem.indices).fork(problem.seed)
        self.skipped, self._anticipated = torch.zeros(2, len(problem.images), dtype=torch.bool, device=self.device)
        self.steps, self.first_success = torch.zeros(2, len(problem.images), dtype=torch.long, device=self.device)
        self.known_logits: Tensor | None = None
        self.extras: dict[str, Tensor] = {}
        """Further outcomes of this attack, with one entry for each image."""

    @property
    def device(self) -> torch.device:
        return self.region.clean.device

    @cached_property
    def clean_logits(self) -> Tensor:
        """For a random model, from the search's own draws: the verdict's draws must not guide it."""
        if self.known_logits is not None and self.verdict.one_pass_decides:
            return self.known_logits
        return self.source.read(torch.arange(len(self.steps), device=self.device), self.region.clean).logits

    @cached_property
    def wrong_classes(self) -> int:
        """How many classes could take a label's place."""
        return int(self.model.traits.live.sum()) - 1

    @cached_property
    def exact_runner(self) -> Runner:
        """One with the model's own logits up to rounding, and with its gradients or their BPDA."""
        stand_ins, clean = self.model.stand_ins, self.region.clean
        if not isinstance(self.source.runner.forward, FastCopy):
            return self.source.runner
        return stand_ins.exact_copy(clean) or stand_ins.graphed(self.verdict.reference)

    @property
    def gradients_are_sound(self) -> bool:
        return self.source.exists and not faults(self.flags)

    @property
    def ranks_iterates(self) -> bool:
        """One draw of a random model, or a training step, cannot tell which iterate is best."""
        return self.source.draws > 1 or (self.judged and self.verdict.one_pass_decides)

    @property
    def stops_early(self) -> bool:
        """Whether one pass of the model may end the work on an image."""
        return self.judged and self.early_stop and self.verdict.one_pass_decides

    @property
    def done(self) -> Tensor:
        return self.skipped | self.verdict.success if self.early_stop else self.skipped

    def open_rows(self) -> Tensor:
        return (~self.done).nonzero()[:, 0]

    def confirm(self, rows: Tensor, images: Tensor, confidence: float = 0) -> tuple[Tensor, Tensor]:
        """Ask the reference model about these images. Returns their true margins, and which of them succeed."""
        before = self.verdict.success.clone()
        answer = self.verdict.confirm(rows, images, confidence)
        self.first_success = self.steps.clamp(min=1).where(self.verdict.success & ~before, self.first_success)
        return answer

    def confirm_hopeful(self, rows: Tensor, images: Tensor, reading: Reading, error: float) -> Tensor:
        """Confirm the images that seem to succeed, to within a stand-in's `error`; return the corrected margins."""
        if not (self.judged and self.verdict.can_confirm):
            return reading.margin
        hopeful = ((reading.sure_margin > -error) & ~self.verdict.success[rows]).nonzero()[:, 0]
        if not len(hopeful):
            return reading.margin
        return reading.margin.index_put((hopeful,), self.confirm(rows[hopeful], images[hopeful])[0])

    def anticipate(self, rows: Tensor, before: Tensor, after: Tensor, reading: Reading) -> bool:
        """Where a step's gradient promises a clear success, confirm it at once, which saves a gradient.

        Each image gets one such try, since a model whose gradients promise too much would pay for it at every step.
        """
        promise = (after - before).mul_(reading.gradient).sum((1, 2, 3))
        likely = ((promise > -CLEAR_PROMISE * reading.margin) & ~self._anticipated[rows]).nonzero()[:, 0]
        if len(likely):
            self._anticipated[rows[likely]] = True
            margin, succeeds = self.confirm(rows[likely], after[likely])
            self.best.margin.scatter_reduce_(0, rows[likely], margin.where(succeeds, -torch.inf), "amax")
        return len(likely) > 0

    def conclude(self, keeps_last: bool) -> dict[str, Tensor]:
        """Each image's outcomes, under the names of a `Result`."""
        outcome = self.verdict.conclude(self.best, self.open_rows(), keeps_last)
        self.flags |= self.source.flags() | self.verdict.flags
        first = self.first_success.where(self.verdict.success, self.steps.clamp(min=1))
        return outcome._asdict() | {"passes": self.source.passes, "first_success_step": first}
