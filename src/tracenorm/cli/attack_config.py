"""From the `attack` config to attack objects and their radii."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from hydra.utils import instantiate

from tracenorm.attacks import BlindSpot
from tracenorm.errors import InputError, non_negative
from tracenorm.evaluation.tally import AnyAttack
from tracenorm.geometry import GroupBall, SchattenBall


@dataclass(frozen=True)
class Suite:
    """Attacks by member name. `names` are their configs' names; a minimal-norm attack may have no radii."""

    attacks: dict[str, AnyAttack] = field(default_factory=dict)
    radii: dict[str, list[float]] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)


def build_suite(config: Mapping[str, Any], data: Mapping[str, Any], seed: int, transfer: bool) -> Suite:
    """What a member leaves null comes from the suite, then from the run and the `data` config, then from Python."""
    given, suite = _given(config), Suite()
    members = given.pop("members", None)
    shared = {key: value for key, value in given.items() if key != "name"}
    for key, member in ({given["name"]: given} if members is None else members).items():
        inner = member.get("attack") if isinstance(member.get("attack"), dict) else {}
        arguments = {"seed": inner.get("seed", seed), "name": key} | shared | member
        for name, kind, remedy in (("seed", int, "a whole number"), ("early_stop", bool, "true or false")):
            if not isinstance(arguments.get(name, False), kind):
                raise InputError(f"{name}={arguments[name]} is not usable; give {remedy}.")
        if transfer and arguments.setdefault("early_stop", False):
            raise InputError("Transfer needs full-strength examples; leave out early_stop=true.")
        suite.names[key] = str(arguments.pop("name"))
        radii = arguments.pop("eps", inner.get("eps"))
        if arguments.get("step_size") == "data":
            arguments["step_size"] = data.get("step_size", "data")
        if inner:
            arguments["attack"] = {name: value for name, value in inner.items() if name != "name"} | {"eps": 0}
        attack = _instantiate(arguments | {"eps": 0})
        if radii is None and attack.minimal:
            suite.attacks[key] = _unbounded(attack)
            continue
        radii = _default_radii(key, attack, data.get("eps") or {}) if radii in (None, "data") else radii
        if radii == []:
            raise InputError(f"{key} has an empty list of radii; give one such as eps=[1,3,5].")
        listed = (non_negative("eps", eps) for eps in (radii if isinstance(radii, list) else [radii]))
        suite.attacks[key], suite.radii[key] = attack, list(dict.fromkeys(listed))
    if not suite.attacks:
        raise InputError("The suite has no members left; keep one, or choose attack=NAME.")
    return suite


def _given(node: Any) -> Any:
    return {key: _given(value) for key, value in node.items() if value is not None} if isinstance(node, dict) else node


def _instantiate(arguments: dict[str, Any]) -> AnyAttack:
    try:
        return instantiate(arguments, _convert_="all")
    except Exception as error:
        cause = error.__cause__ or error
        if isinstance(cause, InputError):
            raise cause from None
        raise InputError(f"The attack's settings are not usable ({cause}); correct the attack.* option.") from None


def _unbounded(attack: AnyAttack) -> AnyAttack:
    if isinstance(attack, BlindSpot):
        return replace(attack, attack=_unbounded(attack.attack), eps=None)
    return replace(attack, eps=None)


def _default_radii(key: str, attack: AnyAttack, data_radii: Mapping[str, Any]) -> Any:
    ball = (attack.attack if isinstance(attack, BlindSpot) else attack).ball
    family = "nuclear" if isinstance(ball, SchattenBall | GroupBall) else ball.name
    if data_radii.get(family) is None:
        raise InputError(f"The data has no default radius for {key} in {ball.name}; give one with attack.eps=RADIUS.")
    return data_radii[family]
