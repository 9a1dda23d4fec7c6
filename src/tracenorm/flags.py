"""The signs of a false result, what each means, and the one rule that turns them into `trusted`."""

from collections.abc import Iterable

MEANINGS = {
    "random": "The model's outputs are random, so gradients are averaged over draws and a fresh draw judges.",
    "single_draw": "The model's outputs are random but each gradient used one draw, which overstates robustness.",
    "probabilities": "The model returns probabilities, so the attack works on the logits behind them.",
    "stateful": "A pass changes the model's state, so every pass starts from the state that the model was given in.",
    "batch_dependent": "An image's prediction depends on the rest of its batch, as under batch statistics or running "
    "observers; freeze them.",
    "zero_gradients": "The model's gradients are zero on many images.",
    "missing_gradients": "The model gives no gradient with respect to its input.",
    "misleading_gradients": "The model's gradients do not predict how its outputs really change.",
    "hidden_margins": "The model's scores jump at its decision boundary, so they do not lead an attack there; attack "
    "the logits behind them.",
    "bpda": "The layers at fault were treated as the identity in the backward pass, which passed its check.",
    "nan_gradients": "Some gradient entries were not finite and were set to zero.",
    "nan_logits": "The model returned NaN or infinity on some attacked images, whose class is therefore unknown.",
    "weak_attack": "Auto would take more than 10 points off this figure; use Auto.",
    "one_step_wins": "One gradient step fooled images that this attack's many steps did not; use Auto.",
    "gradient_free_wins": "A search without gradients fooled images that the gradients did not.",
    "unbounded_fails": "Gradient steps fail even with no limit on the radius, so the gradients mislead.",
    "not_checked": "The attack's strength was not checked, as too few images stand; attack more images.",
    "few_survivors": "The attack's strength was not checked, as too few images stand; the figure is at most those "
    "few images too high.",
}

HANDLED = frozenset({"random", "probabilities", "stateful", "bpda", "few_survivors"})
"""These describe the model or the run, and cast no doubt on the figure."""
REPAIRED_BY_BPDA = frozenset({"zero_gradients", "missing_gradients", "misleading_gradients"})
ABOUT_THE_ATTACK = frozenset({"weak_attack", "one_step_wins", "single_draw", "not_checked"})
"""These fault one attack, and say nothing against the others on that model."""
ABOUT_THE_VERDICT = frozenset({"nan_logits", "batch_dependent"})
"""These put the model's own answers in doubt, so no other attack can overrule them."""

REVISIONS: dict[str, int] = {"auto": 2}
"""The attacks that have become stronger since their first revision, by the names of their configs."""


def faults(flags: Iterable[str]) -> set[str]:
    """The flags that had no remedy."""
    found = set(flags)
    return found - HANDLED - (REPAIRED_BY_BPDA if "bpda" in found else set())


def is_trusted(flags: Iterable[str]) -> bool:
    return not faults(flags)
