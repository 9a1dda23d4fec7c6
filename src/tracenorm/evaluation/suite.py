"""Which attacks an evaluation runs, and at which radii."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from tracenorm.attacks import Attack, Auto, BlindSpot, MinNorm
from tracenorm.errors import InputError, non_negative
from tracenorm.geometry import Ball

AnyAttack = Attack | BlindSpot
Attacks = AnyAttack | Sequence[AnyAttack] | Mapping[str, AnyAttack]
Radius = float | str | None
Threats = Mapping[Any, Radius | Sequence[Radius]]

# The other attacks' configs are named as their classes, in lower case.
_CONFIG_NAMES = {"blindspot": "blind_spot", "carliniwagner": "carlini_wagner", "minnorm": "min_norm"}


class Cell(NamedTuple):
    """One member of a suite at one radius, which becomes one row of the results."""

    member: str
    attack: AnyAttack
    stem: str  # for its files; its place in the suite keeps it unique, whatever the names and radii


@dataclass(frozen=True)
class Suite:
    """Attacks by member name. A member with no `radii` keeps its own radius; `names` are what the rows call them."""

    attacks: dict[str, AnyAttack] = field(default_factory=dict)
    radii: dict[str, list[float]] = field(default_factory=dict)
    names: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, attacks: Attacks, radii: Mapping[str, Iterable[float | str]] | None = None) -> "Suite":
        """From one attack, a list of them (named by their classes, in lower case) or a dict."""
        suite = cls()
        if isinstance(attacks, Mapping):
            for member, attack in attacks.items():
                suite.add(member, attack, name=member)
        else:
            for attack in attacks if isinstance(attacks, Sequence) else [attacks]:
                suite.add(type(attack).__name__.lower(), attack)
        if unknown := (radii or {}).keys() - suite.attacks.keys():
            raise InputError(f"radii names {sorted(unknown)}, which are not attacks; use {list(suite.attacks)}.")
        suite.radii.update({member: read_radii(member, each) for member, each in (radii or {}).items()})
        return suite

    def add(self, member: str, attack: AnyAttack, radii: Any = None, name: str | None = None) -> None:
        if not isinstance(attack, Attack | BlindSpot):
            raise InputError(f"{attack!r} is not an attack; give one such as tracenorm.PGD('8/255').")
        kind = type(attack).__name__.lower()
        while member in self.attacks:
            member = f"{member}_{len(self.attacks)}"
        self.attacks[member], self.names[member] = attack, name or _CONFIG_NAMES.get(kind, kind)
        if radii is not None:
            self.radii[member] = read_radii(member, radii)

    def add_threats(self, threats: Threats, **settings: Any) -> None:
        """Auto in each norm or ball at its radii, and MinNorm where a radius is None."""
        if not isinstance(threats, Mapping) or not threats:
            raise InputError(
                f"threats={threats} is not usable; map norms to radii, as in {{linf:4/255,nuclear:[1,3]}}."
            )
        for norm, given in threats.items():
            name, radii = norm.name if isinstance(norm, Ball) else norm, _listed(given)
            fixed = [eps for eps in radii if eps is not None]
            if fixed or not radii:
                self.add(f"auto_{name}", Auto(0, norm=norm, **settings), fixed)
            if len(fixed) < len(radii):
                self.add(f"min_norm_{name}", MinNorm(norm=norm, **settings))

    @property
    def seed(self) -> int:
        """For what belongs to no single attack: examining the model, and transfer."""
        return next(iter(self.attacks.values())).seed or 0

    def cells(self) -> list[Cell]:
        cells: list[Cell] = []
        for member, attack in self.attacks.items():
            for each in [replace(attack, eps=eps) for eps in self.radii.get(member, ())] or [attack]:
                radius = "any" if each.eps is None else f"{each.eps:.3g}"
                cells.append(Cell(member, each, re.sub(r"[^\w.-]", "_", f"{len(cells)}-{member[:80]}-{radius}")))
        return cells

    def describe(self) -> dict[str, dict[str, Any]]:
        """All that tells this suite from another, as primitives, under keys that can name a difference."""
        return {
            f"{place}-{self.names[member]}": {"algorithm": type(searcher(attack)).__name__} | attack.describe()
            for place, (member, attack, _) in enumerate(self.cells())
        }


def searcher(attack: AnyAttack) -> Attack:
    return attack.attack if isinstance(attack, BlindSpot) else attack


def read_radii(member: str, given: Any) -> list[float]:
    radii = list(dict.fromkeys(non_negative("eps", eps) for eps in _listed(given)))
    if not radii:
        raise InputError(f"{member} has an empty list of radii; give one such as [1,3,5].")
    return radii


def _listed(given: Any) -> list[Any]:
    single = isinstance(given, str) or not isinstance(given, Iterable) or getattr(given, "ndim", 1) == 0
    return [given] if single else list(given)
