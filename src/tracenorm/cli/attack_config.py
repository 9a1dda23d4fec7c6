"""From the `attack`, `threats` and `names` settings to attack objects, their radii and the models' names."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hydra.utils import instantiate

from tracenorm.attacks import BlindSpot
from tracenorm.errors import InputError
from tracenorm.evaluation.suite import AnyAttack, Suite, searcher
from tracenorm.geometry import GroupBall, SchattenBall

# The paper attacks MNIST at both, while the defences train at the data's one radius.
_MNIST_NUCLEAR = [1.0, 3.0]


def build_suite(config: Mapping[str, Any], data: Mapping[str, Any], seed: int, transfer: bool) -> Suite:
    """What a member leaves null comes from the suite, then from the run and the `data` config, then from Python."""
    given, suite = _given(config), Suite()
    members, shared = given.get("members"), _shared(given)
    if given.get("name") == "suite":
        data = _for_suite(data)
    for key, member in ({given["name"]: given} if members is None else members).items():
        inner = member.get("attack") if isinstance(member.get("attack"), dict) else {}
        has_effort = str(member.get("_target_")).endswith(("Auto", "MinNorm"))
        defaults = {name: value for name, value in shared.items() if has_effort or name != "effort"}
        arguments = _checked({"seed": inner.get("seed", seed), "name": key} | defaults | member, transfer)
        name = str(arguments.pop("name"))
        radii = arguments.pop("eps", inner.get("eps"))
        if arguments.get("step_size") == "data":
            arguments["step_size"] = data.get("step_size", "data")
        if inner:
            arguments["attack"] = {name: value for name, value in inner.items() if name != "name"} | {"eps": 0}
        attack = _instantiate(arguments | {"eps": 0})
        if radii is None and attack.minimal:
            suite.add(key, _unbounded(attack), name=name)
            continue
        radii = _default_radii(key, attack, data.get("eps") or {}) if radii in (None, "data") else radii
        suite.add(key, attack, radii, name)
    if not suite.attacks:
        raise InputError("The suite has no members left; keep one, or choose attack=NAME.")
    return suite


def with_threats(
    threats: Any, typed: Sequence[str], config: Mapping[str, Any], data: Mapping[str, Any], seed: int, transfer: bool
) -> Suite:
    """The threats take the default suite's place, and join the attacks that the `typed` overrides chose."""
    keys = [override.lstrip("+~").split("=")[0] for override in typed]
    chosen = any(key in ("attack", "experiment") or "attack.members" in key for key in keys)
    suite = build_suite(config, data, seed, transfer) if chosen else Suite()
    shared = _shared(_given(config)) if "members" in config else {}
    try:
        suite.add_threats(threats, **_checked({"seed": seed} | shared, transfer))
    except TypeError as error:
        raise InputError(f"The attack's settings are not usable ({error}); correct the attack.* option.") from None
    return suite


def model_names(name: Any, names: Any, sources: Sequence[str | None]) -> dict[str | None, str]:
    """The user's name for each model, or a blank."""
    if name is not None and names is not None:
        raise InputError("Both name and names are given; keep one.")
    given = names if name is None else name
    if isinstance(given, dict):  # A sweep's cells share it, so it may name more than this run's models.
        return {source: _name_by_path(given, source) for source in sources}
    listed = [""] * len(sources) if given is None else given if isinstance(given, list) else [given]
    if len(listed) != len(sources):
        raise InputError(f"There are {len(sources)} models and {len(listed)} names; give one each, as names=[A,B].")
    return {source: "" if each is None else str(each) for source, each in zip(sources, listed, strict=True)}


def _name_by_path(names: Mapping[Any, Any], source: str | None) -> str:
    """A key is a checkpoint, or a folder that holds it."""
    by_path = {Path(str(key)).expanduser(): str(name) for key, name in names.items()}
    path = Path(source or "").expanduser()
    return next((by_path[place] for place in (path, *path.parents) if place in by_path), "")


def _shared(given: Mapping[str, Any]) -> dict[str, Any]:
    if given.get("name") == "suite" and "eps" in given:
        raise InputError(
            "attack.eps does not say which of the suite's norms it is for; "
            "give radii as 'threats={linf:4/255,nuclear:[1,3]}', or choose one attack=NAME."
        )
    return {key: value for key, value in given.items() if key not in ("name", "members")}


def _checked(arguments: dict[str, Any], transfer: bool) -> dict[str, Any]:
    for name, kind, remedy in (("seed", int, "a whole number"), ("early_stop", bool, "true or false")):
        if not isinstance(arguments.get(name, False), kind):
            raise InputError(f"{name}={arguments[name]} is not usable; give {remedy}.")
    if transfer and arguments.setdefault("early_stop", False):
        raise InputError("Transfer needs full-strength examples; leave out early_stop=true.")
    return arguments


def _for_suite(data: Mapping[str, Any]) -> Mapping[str, Any]:
    radii = data.get("eps") or {}
    if data.get("name") in ("mnist", "mnist5k") and radii.get("nuclear") == _MNIST_NUCLEAR[0]:
        return {**data, "eps": {**radii, "nuclear": _MNIST_NUCLEAR}}
    return data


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
    ball = searcher(attack).ball
    family = "nuclear" if isinstance(ball, SchattenBall | GroupBall) else ball.name
    if data_radii.get(family) is None:
        raise InputError(f"The data has no default radius for {key} in {ball.name}; give one with attack.eps=RADIUS.")
    return data_radii[family]
