"""`Auto`'s audit of itself: a long budget for each family of search, on a sample of the closest survivors."""

from math import ceil

import torch
from torch import Tensor

from tracenorm.attacks.auto.cascade import Cascade
from tracenorm.attacks.auto.stages import RANDOM_SEARCH, Stage, plan_for

SAMPLE_SHARE = 1 / 64
LEAST_SAMPLE, MOST_SAMPLE = 2, 32


def audit(cascade: Cascade) -> None:
    search = cascade.search
    standing = _standing(cascade)
    size = ceil(min(MOST_SAMPLE, max(LEAST_SAMPLE, SAMPLE_SHARE * int(standing.sum()))) * cascade.effort)
    audited = torch.zeros_like(standing)
    for stage in plan_for(search).audits:
        # Without sound gradients, every image has had its random search already.
        if search.source.exists and (stage is not RANDOM_SEARCH or search.gradients_are_sound):
            audited |= _go_on_while_it_pays(cascade, stage, size)
    search.extras |= {"audited": audited, "audit_success": audited & search.verdict.success}


def _go_on_while_it_pays(cascade: Cascade, stage: Stage, size: int) -> Tensor:
    """Take the survivors in waves of doubling size, the closest first. Returns those that were taken.

    After a wave that broke some, the next one follows. After one that broke none, only the images follow that the
    gains just seen would break.
    """
    search, reach = cascade.search, torch.inf
    taken = torch.zeros_like(search.done)
    while (wave := _closest(cascade, ~taken & (cascade.shortfall() <= reach), size)).any():
        before = cascade.gain()
        cascade.run(stage, wave)
        improved = wave & (cascade.gain() > before + search.source.runner.error)
        for refine in plan_for(search).refine:
            cascade.run(refine, improved & cascade.entrants(refine))
        broke = (wave & search.verdict.success).any()
        reach = torch.inf if broke else float((cascade.gain() / before - 1)[wave].nan_to_num(0).mean())
        taken, size = taken | wave, 2 * size
    return taken


def _standing(cascade: Cascade) -> Tensor:
    return ~cascade.search.done & ~cascade.search.verdict.success


def _closest(cascade: Cascade, among: Tensor, count: int) -> Tensor:
    among = among & _standing(cascade)
    order = cascade.shortfall().masked_fill(~among, torch.inf).argsort(stable=True)
    return among & (order.argsort() < count)
