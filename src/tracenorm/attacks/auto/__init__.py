"""`Auto`: short runs for every image, longer ones for those that are close to falling, and then an audit of itself.

`stages.py` is the plan, `cascade.py` runs one stage of it, and `audit.py` looks for what the plan has missed.
"""

from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

from tracenorm.attacks.auto.audit import audit
from tracenorm.attacks.auto.cascade import Cascade
from tracenorm.attacks.auto.stages import later_stages
from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.search import Search
from tracenorm.flags import REVISIONS


@dataclass(frozen=True, eq=False)
class Auto(Attack):
    """The strongest attack at a given radius, and the one to report. It has nothing to tune.

    It takes each image's worst case over true gradients, soft gradients, noise and random search. The result's `extras`
    say which images were `audited`, which fell to the audit (`audit_success`), and which fell only to random search
    (`gradient_free`).

    Args:
        effort: Scales the budget. Below 1 the runs are shorter and there is no audit. Above 1 there are more runs, on
            more images.
    """

    _: KW_ONLY
    effort: float = 1.0
    adaptive: ClassVar[bool] = True
    counts_changes: ClassVar[bool] = True
    revision: ClassVar[int] = REVISIONS["auto"]

    @property
    def planned_steps(self) -> int:
        return 100

    def describe(self) -> dict[str, Any]:
        return super().describe() | {"steps": None, "start": "random"}

    def search(self, search: Search) -> None:
        cascade = Cascade(search, self.criterion, self.effort)
        if search.source.exists:
            cascade.open()
        for stage in later_stages(search, self.effort):
            cascade.run(stage, cascade.entrants(stage))
        if search.judged and search.verdict.one_pass_decides and self.effort >= 1:
            audit(cascade)
