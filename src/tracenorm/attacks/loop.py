"""The one loop. An attack is a ball, a step rule and a loss; the loop owns the rest."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from math import inf

import torch
from torch import Tensor

from tracenorm.attacks import losses, outlook
from tracenorm.attacks.network import Network
from tracenorm.attacks.region import Region
from tracenorm.attacks.search import Reading, Search
from tracenorm.geometry import Noise


@dataclass(frozen=True)
class Batch:
    """The images that are still in a run, and the loss that it ascends."""

    search: Search
    rows: Tensor
    region: Region
    noise: Noise
    criterion: losses.Loss
    rivals: Tensor | None = None
    """If given, the loss is instead the lead of these classes over the true ones."""
    network: Network | None = None

    @staticmethod
    def of(search: Search, rows: Tensor, criterion: losses.Loss, tag: object = 0) -> "Batch":
        """`tag` names the run, so that each run has its own random draws."""
        return Batch(search, rows, search.region.take(rows), search.noise.take(rows).fork(tag), criterion)

    def repeated(self, count: int) -> "Batch":
        """Every image `count` times, with other draws. On few images, runs side by side cost little more than one."""
        copies = self.take(torch.arange(len(self.rows), device=self.rows.device).repeat(count))
        return replace(copies, noise=Noise(torch.cat([self.noise.fork(copy).keys for copy in range(count)])))

    @property
    def goals(self) -> Tensor:
        return self.search.task.goals[self.rows]

    def take(self, kept: Tensor) -> "Batch":
        rivals = None if self.rivals is None else self.rivals[kept]
        region, noise = self.region.take(kept), self.noise.take(kept)
        return replace(self, rows=self.rows[kept], region=region, noise=noise, rivals=rivals)

    def loss(self, logits: Tensor, place: slice = slice(None)) -> Tensor:
        task, needs_classes = self.search.task, self.rivals is not None or self.criterion is losses.margin
        goals = (task.goals if needs_classes else task.references)[self.rows[place]]
        if self.rivals is not None:
            return losses.logit_of(logits, self.rivals[place]) - losses.logit_of(logits, goals)
        values = self.criterion(logits, goals)
        return -values if task.targeted else values

    def read(self, images: Tensor, gradient: bool = False) -> Reading:
        objective = (lambda logits, place: self.loss(logits, place).reshape(-1, 1)) if gradient else None
        return self.search.read(self.rows, images, objective, self.network)

    def random_start(self) -> Tensor:
        """Images in the ball, not yet clipped."""
        clean = self.region.clean
        return clean + self.region.eps * self.region.ball.sample(clean, self.noise)


class Rule(ABC):
    """A step rule. Its tensor attributes are per-image state, from which the loop drops finished images."""

    needs_gradient = True
    keeps_last = False
    """Whether the last iterate is the candidate, rather than the best."""
    reports = True
    """Whether `images` are candidates, which the loop should judge and keep."""
    images: Tensor
    """The next iterate, inside the pixel box."""
    first_gradient: Tensor
    """Kept by the loop, to tell whether the run has settled."""
    stuck: Tensor | None = None
    """Images that further steps cannot help."""

    @abstractmethod
    def begin(self, batch: Batch, start: Tensor) -> None:
        """Set `images` and the rest of the state."""

    @abstractmethod
    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        """Move `images` on, given the model's reading of them."""

    def patience(self, region: Region) -> float:
        """The steps after which an image that is out of reach may be given up."""
        return inf

    def take(self, kept: Tensor) -> None:
        for name, state in vars(self).items():
            if isinstance(state, Tensor):
                vars(self)[name] = state[kept]


def run(batch: Batch, rule: Rule, steps: int, start: Tensor, alone: bool = False) -> None:
    """Run a rule for some steps. `alone` says that no other run will compete with this one's last iterate."""
    search = batch.search
    if not len(batch.rows):
        return
    # One draw of a random model, or a training step, cannot tell which iterate is best.
    keeps_last = rule.keeps_last or (
        rule.needs_gradient and search.draws == 1 and (search.subject.random or not search.judged)
    )
    rule.begin(batch, start)
    # Only a loss in the logits' own units says how far the goal is.
    in_logits = batch.rivals is not None or batch.criterion in (losses.logsumexp, losses.margin)
    patience = rule.patience(batch.region) if search.stops_early and in_logits and not keeps_last else inf
    for step in range(steps + 1):
        last = step == steps
        if last and keeps_last and alone:
            search.best[batch.rows] = rule.images
            return
        reading = batch.read(rule.images, rule.needs_gradient and not last)
        if rule.reports:
            margin = search.confirm(batch.rows, rule.images, reading, batch.network or search.network)
            search.note_leads(batch.rows, reading.logits)
            if last or not keeps_last:
                search.keep(batch.rows, rule.images, margin)
        if last:
            return
        if step == 0 and patience < steps:
            rule.first_gradient = reading.gradient
        elif step > patience and outlook.is_due(int(step - patience)):
            lead = reading.margin if batch.rivals is None else batch.loss(reading.logits)
            rule.stuck = outlook.hopeless(batch.region, rule.images, lead, reading.gradient, rule.first_gradient)
        batch, reading = _without_finished(batch, rule, reading)
        if not len(batch.rows):
            return
        before = rule.images
        rule.step(batch, reading, step, steps)
        search.steps[batch.rows] += 1
        if search.stops_early and rule.needs_gradient and rule.reports and step + 1 < steps:
            search.anticipate(batch.rows, before, rule.images, reading)
            batch, _ = _without_finished(batch, rule, reading)
            if not len(batch.rows):
                return


def _without_finished(batch: Batch, rule: Rule, reading: Reading) -> tuple[Batch, Reading]:
    done = batch.search.done[batch.rows]
    kept = torch.nonzero(~done if rule.stuck is None else ~(done | rule.stuck))[:, 0]
    if len(kept) == len(done):
        return batch, reading
    rule.take(kept)
    return batch.take(kept), reading.take(kept)
