"""The signs of a false result that other attacks reveal on one attack's survivors."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import inf
from statistics import median_low
from typing import Any, NamedTuple

from torch import Tensor

from tracenorm.attacks.auto import Auto
from tracenorm.attacks.blind_spot import BlindSpot, unwrapped
from tracenorm.attacks.checks.alarms import is_alarming
from tracenorm.attacks.checks.survivors import Survivor, Survivors, batches, spread_out
from tracenorm.attacks.fgm import FGM
from tracenorm.attacks.loop.attack import Attack
from tracenorm.attacks.loop.problem import Problem
from tracenorm.attacks.loop.result import Result
from tracenorm.attacks.pgd import PGD
from tracenorm.attacks.square import Square
from tracenorm.runtime import PROBE_IMAGES, ReferenceModel
from tracenorm.runtime.adapter import Model
from tracenorm.runtime.gradient_check import GradientCheck
from tracenorm.runtime.margin_check import hides_margins

SAMPLE, LEAST_SURVIVORS = 32, 5
WEAK = 0.1
"""An attack is weak if `Auto` fools this share of the images besides."""
SHORT_EFFORT = 0.5
GRADIENT_FREE_RATE, ONE_STEP_RATE, UNBOUNDED_RATE = 0.002, 0.02, 0.05
"""The share of the survivors on which each check may go against a sound model and attack."""
FOOLED_RATE = 0.7
"""A check counts a random model as fooled if this share of its draws is."""


class Findings(NamedTuple):
    flags: tuple[str, ...] = ()
    auto_gain: float | None = None
    """About what share of all the images `Auto` would fool besides."""


def diagnose(
    model: Model | ReferenceModel,
    images: Tensor,
    labels: Any,
    attack: Attack | BlindSpot,
    result: Result,
    targets: Any = None,
    indices: Any = None,
) -> Result:
    """The result with what other attacks find on its survivors: more flags, and `auto_gain`."""
    inner = attack.attack if isinstance(attack, BlindSpot) else attack
    problem = Problem.checked(images, labels, targets, indices, inner.threat, inner.seed)
    model, survivors = ReferenceModel.of(model), Survivors(inner.seed)
    survivors.add(
        *(problem.images, problem.labels, problem.targets, problem.indices),
        clean_correct=result.clean_correct,
        success=result.success,
        score=result.score,
        random="random" in result.flags,
        distance=result.distance if attack.eps is None else None,
        gradient_free=result.extras.get("gradient_free"),
    )
    if len(images):
        model.examine(unwrapped(attack, problem.images[:PROBE_IMAGES])[1], inner.seed)
    findings = check_attack(model, attack, survivors)
    return replace(result, flags=tuple(sorted({*result.flags, *findings.flags})), auto_gain=findings.auto_gain)


def check_attack(
    model: ReferenceModel, attack: Attack | BlindSpot, survivors: Survivors, auto_gain: float | None = None
) -> Findings:
    """With `auto_gain` known from a whole run of `Auto`, no short one is tried."""
    kept = [each._replace(image=unwrapped(attack, each.image[None])[1][0]) for each in survivors.kept]
    attack = attack.attack if isinstance(attack, BlindSpot) else attack
    if attack.eps == 0 or not kept:  # Every success is confirmed, so the figure is exact.
        return Findings()
    eps, standing = attack.eps, survivors.standing
    if eps is None:  # The attack's median distance stands for its whole curve.
        eps = median_low([-each.score for each in kept if each.score > -inf] or [1.0])
        beyond = [each for each in kept if -each.score > eps * 1.1]
        kept, standing = beyond, round(standing * len(beyond) / len(kept))
    share, flags = standing / survivors.images, set()
    if kept:
        checks = _Checks(model, attack, eps, spread_out(kept, SAMPLE))
        if auto_gain is None and not (isinstance(attack, Auto) and attack.effort >= 1):
            auto_gain = share * checks.fooled_by_auto() / len(checks.sample)
        flags = checks.flags()
    if auto_gain is not None and auto_gain > WEAK:
        flags.add("weak_attack")
    if is_alarming(survivors.gradient_free_wins, standing + survivors.gradient_free_wins, GRADIENT_FREE_RATE):
        flags.add("gradient_free_wins")
    if survivors.standing < LEAST_SURVIVORS:
        flags.add("not_checked" if survivors.standing > WEAK * survivors.images else "few_survivors")
    return Findings(tuple(sorted(flags)), auto_gain)


@dataclass(frozen=True)
class _Checks:
    model: ReferenceModel
    attack: Attack
    eps: float
    sample: Sequence[Survivor]
    """From the closest to falling to the safest."""

    def flags(self) -> set[str]:
        attack = self.attack
        signs = {"misleading_gradients": attack.uses_gradients and not attack.adaptive and self._gradients_mislead()}
        signs["hidden_margins"] = not attack.adaptive and self._margins_are_hidden()
        if attack.planned_steps > 1 and attack.ball.is_norm:
            signs["one_step_wins"] = attack.eps is not None and self._one_step_wins()
            signs["gradient_free_wins"] = attack.uses_gradients and not attack.adaptive and self._gradient_free_wins()
        if attack.uses_gradients and attack.mask is None and self.sample[0].target is None:
            signs["unbounded_fails"] = self._unbounded_fails()
        return {flag for flag, found in signs.items() if found}

    def fooled_by_auto(self) -> int:
        effort = 1 if isinstance(self.attack, Auto) else SHORT_EFFORT
        return self._fooled(Auto(self.eps, norm=self.attack.ball, effort=effort), self.sample)

    def _one_step_wins(self) -> bool:
        fooled = self._fooled(FGM(self.eps, norm=self.attack.ball), self.sample)
        return is_alarming(fooled, len(self.sample), ONE_STEP_RATE)

    def _gradient_free_wins(self) -> bool:
        """On the closest half of the sample, where a short search can reach anything."""
        fooled = self._fooled(Square(self.eps, 40, norm=self.attack.ball), self.sample[: SAMPLE // 2])
        return is_alarming(fooled, len(self.sample), GRADIENT_FREE_RATE)

    def _unbounded_fails(self) -> bool:
        sample = self.sample[::2] if len(self.sample) > SAMPLE // 2 else self.sample
        failed = len(sample) - self._fooled(PGD(1.0, 30, start="zero"), sample)
        return is_alarming(failed, len(sample), UNBOUNDED_RATE)

    def _gradients_mislead(self) -> bool:
        """At the ball's own scale and on the survivors, if the attack's call took only a quick look at other images."""
        images, _, _, indices = batches(self.sample, self.model.device(self.sample[0].image))[0]
        region = replace(self.attack.threat, eps=self.eps).around(images, indices.to(images.device))
        with self.model.evaluating(images):
            if self.model.stand_ins.gradient_route(region.pixel_scale(), thorough=False).flags:
                return False
            check = GradientCheck(self.model.traits, region.clean, region.pixel_scale(), self.attack.seed)
            return check.of_model(self.model.runner(images)).fault is not None

    def _margins_are_hidden(self) -> bool:
        images = batches(self.sample, self.model.device(self.sample[0].image))[0][0][:PROBE_IMAGES]
        with self.model.evaluating(images):
            return hides_margins(self.model.runner(images), images.float(), self.attack.seed)

    def _fooled(self, probe: Attack, sample: Sequence[Survivor]) -> int:
        probe = replace(probe, seed=self.attack.seed, mask=self.attack.mask, draws=4)
        results = [probe(self.model, *batch) for batch in batches(sample, self.model.device(sample[0].image))]
        random = self.model.traits.random
        return sum(int((result.score > FOOLED_RATE if random else result.success).sum()) for result in results)
