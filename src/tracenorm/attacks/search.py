"""One attack's work on one block of images: the model's passes, each image's best candidate, and who is fooled."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tracenorm.attacks.losses import logit_of, without
from tracenorm.attacks.network import Network, Objective
from tracenorm.attacks.region import Region
from tracenorm.attacks.subject import Subject
from tracenorm.attacks.task import Task
from tracenorm.geometry import Noise

CERTAIN_DEVIATIONS = 4
"""A random model counts as fooled during the search only when the margin is this many deviations above zero."""
CLEAR_PROMISE = 2
"""A step is expected to succeed if, to first order, it gains this many times what the margin lacks."""


@dataclass(frozen=True)
class Reading:
    """What the model says about some images, over all draws."""

    logits: Tensor
    margin: Tensor
    sure_margin: Tensor
    """The margin that nearly every draw reaches."""
    gradients: Tensor
    """(N, K, C, H, W), with K = 0 if none was asked for."""

    @property
    def gradient(self) -> Tensor:
        return self.gradients[:, 0]

    def take(self, rows: Tensor) -> "Reading":
        return Reading(self.logits[rows], self.margin[rows], self.sure_margin[rows], self.gradients[rows])


class Search:
    """With `judged=False`, as in training, nothing is ever called fooled."""

    def __init__(
        self,
        subject: Subject,
        task: Task,
        region: Region,
        network: Network,
        noise: Noise,
        *,
        draws: int,
        early_stop: bool,
        judged: bool,
    ) -> None:
        self.subject, self.task, self.region, self.network, self.noise = subject, task, region, network, noise
        self.draws, self.early_stop, self.judged = draws, early_stop, judged
        self.flags: set[str] = set()
        self.gradients_work: bool | None = None
        count, clean = len(task.images), region.clean
        self.best = clean.clone()
        self.best_margin = clean.new_full((count,), -torch.inf)
        self.proof = task.images.clone()
        """Where `fooled`, an image in the region that the true model got wrong."""
        self.proof_distance = torch.zeros(count, dtype=torch.float64, device=clean.device)
        self.fooled = torch.zeros(count, dtype=torch.bool, device=clean.device)
        self.done, self._anticipated = self.fooled.clone(), self.fooled.clone()
        self.passes, self.steps, self.first_success = torch.zeros(3, count, dtype=torch.long, device=clean.device)
        self.known_logits: Tensor | None = None
        self.leads: Tensor | None = None
        """If set, each class's best lead over the true one so far."""

    @cached_property
    def clean_logits(self) -> Tensor:
        """For a random model, from the search's own draws: the verdict's draws must not guide it."""
        if self.known_logits is not None:
            return self.known_logits
        return self.read(torch.arange(len(self.best), device=self.best.device), self.region.clean).logits

    @property
    def stops_early(self) -> bool:
        """Whether one pass of the model may end the work on an image."""
        return self.judged and self.early_stop and not self.subject.random

    def open_rows(self) -> Tensor:
        return (~self.done).nonzero()[:, 0]

    def read(
        self, rows: Tensor, images: Tensor, objective: Objective | None = None, network: Network | None = None
    ) -> Reading:
        """Run the model once per draw, and average the logits and the objective's gradients (EOT)."""
        logits, gradients = self._pass(images, objective, network)
        margin = sure_margin = self.task.margin(logits, rows)
        if self.draws > 1:
            margins = [margin]
            for _ in range(self.draws - 1):
                more_logits, more_gradients = self._pass(images, objective, network)
                logits, gradients = logits + more_logits, gradients + more_gradients
                margins.append(self.task.margin(more_logits, rows))
            logits, gradients, drawn = logits / self.draws, gradients / self.draws, torch.stack(margins)
            # The median, so that one lucky draw cannot promote a weak candidate.
            margin, sure_margin = drawn.median(0).values, drawn.mean(0) - CERTAIN_DEVIATIONS * drawn.std(0)
        self.passes.index_add_(0, rows, torch.full_like(rows, self.draws * (1 + gradients.shape[1])))
        if objective is not None and self.region.mask is not None:
            gradients = gradients * self.region.mask[rows, None]
        return Reading(logits, margin.to(images.dtype), sure_margin.to(images.dtype), gradients)

    def _pass(self, images: Tensor, objective: Objective | None, network: Network | None) -> tuple[Tensor, Tensor]:
        if objective is not None and self.gradients_work is None:
            logits, gradients = self._first_gradients(images, objective)
        else:
            logits, gradients = (network or self.network).run(images, objective if self.gradients_work else None)
        if gradients is None:
            columns = 0 if objective is None else objective(logits, slice(None)).shape[1]
            return logits, images.new_zeros(len(images), columns, *images.shape[1:])
        if not gradients.sum().isfinite():
            self.flags.add("nan_gradients")
            gradients = gradients.nan_to_num(0, 0, 0)
        return logits, gradients

    def _first_gradients(self, images: Tensor, objective: Objective) -> tuple[Tensor, Tensor | None]:
        self.gradients_work = True
        try:
            logits, gradients = self.network.run(images, objective)
            assert gradients is not None
            if gradients.flatten(1).abs().amax(1).ne(0).float().mean() >= 0.5:
                return logits, gradients
        except RuntimeError:  # `mend` tells a model without gradients from a copy without them.
            pass
        mended = self.subject.mend(images, objective)
        self.gradients_work, self.network = mended is not None, mended or self.network
        return self.network.run(images, objective if self.gradients_work else None)

    def keep(self, rows: Tensor, images: Tensor, margin: Tensor) -> None:
        """Make these the candidates of their images wherever they beat the best so far."""
        self.best_margin.scatter_reduce_(0, rows, margin, "amax")
        better = self._one_each(rows, margin == self.best_margin[rows])
        self.best[rows[better]] = images[better]

    def _one_each(self, rows: Tensor, chosen: Tensor) -> Tensor:
        """The places of the chosen entries; of an image that stands in `rows` several times, only the last."""
        places = torch.arange(len(rows), device=rows.device).masked_fill_(~chosen, -1)
        last = torch.full_like(self.passes, -1).scatter_reduce_(0, rows, places, "amax")
        return last[last >= 0]

    def note_leads(self, rows: Tensor, logits: Tensor) -> None:
        if self.leads is not None:
            goals = self.task.goals[rows]
            leads = without(logits - logit_of(logits, goals)[:, None], goals).to(self.leads)
            self.leads.scatter_reduce_(0, rows[:, None].expand_as(leads), leads.nan_to_num(-torch.inf), "amax")

    def confirm(self, rows: Tensor, images: Tensor, reading: Reading, network: Network) -> Tensor:
        """Ask the true model about images that seem to fool `network`; return the corrected margins."""
        if not self.judged or (self.subject.random and self.draws < 4):
            return reading.margin
        hopeful = ((reading.sure_margin > -network.error) & ~self.fooled[rows]).nonzero()[:, 0]
        if not len(hopeful):
            return reading.margin
        return reading.margin.index_put((hopeful,), self._ask(rows[hopeful], images[hopeful]))

    def anticipate(self, rows: Tensor, before: Tensor, after: Tensor, reading: Reading) -> None:
        """Where a step's gradient promises a clear success, ask the true model at once, which saves a gradient.

        Each image gets one such try, since a model whose gradients promise too much would pay for it at every step.
        """
        promise = (after - before).mul_(reading.gradient).sum((1, 2, 3))
        likely = ((promise > -CLEAR_PROMISE * reading.margin) & ~self._anticipated[rows]).nonzero()[:, 0]
        if len(likely):
            self._anticipated[rows[likely]] = True
            self._ask(rows[likely], after[likely])

    def _ask(self, rows: Tensor, images: Tensor) -> Tensor:
        candidates, distance = self.region.take(rows).confine(images, self.task.images.dtype)
        truth = self.read(rows, candidates.to(images.dtype), network=self.subject.judge(images))
        # Clear of rounding error, so that the verdict holds at any batch size.
        won = self._one_each(rows, truth.sure_margin > 1e-5 * truth.logits.abs().amax(1))
        self.prove(rows[won], candidates[won], distance[won])
        return truth.margin

    def prove(self, rows: Tensor, images: Tensor, distance: Tensor) -> None:
        self.proof[rows], self.proof_distance[rows] = images, distance
        self.fooled[rows], self.done[rows] = True, self.early_stop
        self.first_success[rows] = self.steps[rows].clamp(min=1)
