"""The loop: read the model, judge and keep the iterate, drop the finished images, and step."""

from torch import Tensor

from tracenorm.attacks.loop import Rule
from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.early_stopping import EarlyStopping
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.runtime.devices import host_looks


def run(batch: Batch, rule: Rule, steps: int, start: Tensor, alone: bool = False) -> None:
    """Run a rule for some steps. `alone` says that no other run will compete with this one's last iterate."""
    if not len(batch.rows):
        return
    rule.begin(batch, start)
    current = _Run(batch, rule, steps)
    for step in range(steps):
        reading = current.batch.read(rule.images, rule.needs_gradient, step / steps)
        looks = rule.stops_at_once or host_looks(step, batch.search.device)
        current.report(reading, judge=looks, keep=not current.keeps_last)
        current.early_stopping.note(reading, step)
        if looks:
            reading = current.drop_finished(reading, step)
        if len(current.batch.rows):
            current.step(reading, step)
        if not len(current.batch.rows):
            return
    if current.keeps_last and alone:  # The final verdict is then the only pass that it needs.
        batch.search.best.images[current.batch.rows] = rule.images
    elif rule.reports:
        current.report(current.batch.read(rule.images), judge=True, keep=True)


class _Run:
    """The loop's own state."""

    def __init__(self, batch: Batch, rule: Rule, steps: int) -> None:
        self.batch, self.rule, self.steps, self.search = batch, rule, steps, batch.search
        self.keeps_last = rule.keeps_last or (rule.needs_gradient and not self.search.ranks_iterates)
        self.early_stopping = EarlyStopping(batch, None if self.keeps_last else rule.patience(batch.region))

    def report(self, reading: Reading, judge: bool, keep: bool) -> None:
        if not self.rule.reports:
            return
        batch, search, images, margin = self.batch, self.search, self.rule.images, reading.margin
        if judge:
            # Soft runs hover near the boundary for long, and leave what is within a copy's error to the true ones.
            error = 0 if batch.softening else (batch.runner or search.source.runner).error
            margin = search.confirm_hopeful(batch.rows, images, reading, error)
        search.best.note_classes(batch.rows, reading.logits, batch.goals)
        if keep:
            search.best.offer(batch.rows, images, margin)

    def drop_finished(self, reading: Reading, step: int) -> Reading:
        hopeless = self.early_stopping.out_of_reach(self.batch, self.rule.images, reading, step)
        kept = self._drop(hopeless, self.rule.stuck)
        return reading if kept is None else reading.take(kept)

    def step(self, reading: Reading, step: int) -> None:
        rule, search, before = self.rule, self.search, self.rule.images
        rule.step(self.batch, reading, step, self.steps)
        search.steps[self.batch.rows] += rule.copies
        is_predictive = rule.needs_gradient and self.batch.softening is None
        saves_a_gradient = search.stops_early and is_predictive and rule.reports and step + 1 < self.steps
        if saves_a_gradient and before.is_cpu and search.anticipate(self.batch.rows, before, rule.images, reading):
            self._drop()

    def _drop(self, *given_up: Tensor | None) -> Tensor | None:
        """Leave the images that are done or given up. Returns the places of the others, if any image left."""
        finished = self.search.done[self.batch.rows]
        for mask in given_up:
            finished = finished if mask is None else finished | mask
        kept = (~finished).nonzero()[:, 0]
        if len(kept) == len(finished):
            return None
        self.batch = self.batch.take(kept)
        self.rule.take(kept)
        self.early_stopping.take(kept)
        return kept
