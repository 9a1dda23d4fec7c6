"""Which output of the model each written label stands for. Where that is open, it is asked for, never guessed."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from decimal import Decimal

from tracenorm.errors import InputError

MAX_CLASSES = 10**6
_NUMBERINGS = (None, "from0", "from1", "sorted")


@dataclass(frozen=True)
class Written:
    """The distinct labels of a data set, as the user wrote them."""

    names: Collection[str]
    are_folders: bool = False
    # Folders that may be classes too: those without images, and those of the training split.
    spare: Collection[str] = ()
    numbering: str | None = None

    def __post_init__(self) -> None:
        if self.numbering not in _NUMBERINGS:
            raise InputError(f"data.numbering={self.numbering} is unknown; choose from0, from1 or sorted.")

    def numbers(self) -> dict[str, int] | None:
        """The output that each label numbers, if they are numbers."""
        numbers = {name: number for name in self.names if (number := _number(name)) is not None}
        if len(numbers) < len(self.names) or self.numbering == "sorted":
            return None
        return {name: number - (self.numbering == "from1") for name, number in numbers.items()}

    def count(self) -> int:
        """The number of outputs that a new model needs."""
        numbers = self.numbers()
        count = max(numbers.values()) + 1 if numbers else len(self.names)
        if count > MAX_CLASSES:
            raise InputError(f"The labels reach {count - 1}, past a million; set data.numbering=sorted.")
        return count


def map_classes(
    written: Written, outputs: int, class_names: Sequence[str] | None, vocabularies: Sequence[Sequence[str]] = ()
) -> tuple[dict[str, int], tuple[str, ...] | None]:
    """The output for each written label, and the outputs' names where they are known.

    A class list settles it; else numbers are indices, and names go by a library's vocabulary or in sorted order.
    """
    numbers = written.numbers()
    lists = [class_names] if class_names else [] if numbers else vocabularies
    for names in lists if written.numbering in (None, "sorted") else ():
        found = _look_up(written.names, names, synonyms=not class_names)
        if len(found) == len(written.names):
            return _in_range(found, outputs), tuple(names)
        if class_names and (not numbers or all(_number(name) is not None for name in names)):
            unknown = min(set(written.names) - found.keys())
            raise InputError(
                f"The label {unknown!r} is not one of the model's classes ({_some(names)}); "
                "use the model's own data, or list the labels in the order of its outputs in data.class_names."
            )
    if numbers:
        in_order = {name: index for index, name in enumerate(sorted(written.names))}
        if written.are_folders and written.numbering is None and numbers != in_order:
            raise InputError(
                f"The numbered folders ({_some(list(in_order))}) can be read in two ways; set data.numbering=from0 "
                "or from1 if they number the outputs, or data.numbering=sorted for torchvision's order."
            )
        first = int(written.numbering == "from1")
        numbered = tuple(str(first + index) for index in range(outputs)) if first or written.are_folders else None
        return _in_range(numbers, outputs), tuple(class_names) if class_names else numbered
    _refuse_near_twins(written)
    for order in (sorted(written.names), sorted({*written.names, *written.spare})):
        if len(order) == outputs:
            return {name: index for index, name in enumerate(order)}, tuple(order)
    raise InputError(
        f"The data has {len(written.names)} classes ({_some(sorted(written.names))}) and the model {outputs} outputs; "
        "list every class in the order of the outputs in data.class_names."
    )


def _in_range(mapping: dict[str, int], outputs: int) -> dict[str, int]:
    for name, index in mapping.items():
        if not 0 <= index < outputs:
            raise InputError(
                f"The label {name} is out of range for a model with {outputs} outputs; "
                "use the model's own data, or set data.numbering (from0 or from1) to the first class's number."
            )
    return mapping


def _look_up(labels: Collection[str], names: Sequence[str], synonyms: bool) -> dict[str, int]:
    """The labels that fit just one of the names, exactly if they can."""
    exact, loose = defaultdict(set), defaultdict(set)
    for index, name in enumerate(names):
        exact[name].add(index)
        for synonym in name.split(",") if synonyms else [name]:
            loose[_folded(synonym)].add(index)
    fits = {label: exact[label] or loose[_folded(label)] for label in labels}
    return {label: min(indices) for label, indices in fits.items() if len(indices) == 1}


def _refuse_near_twins(written: Written) -> None:
    """In a table, "Cat" beside "cat" or "n/a" among numbers is a slip that would shift the sorted order."""
    if written.are_folders or written.numbering == "sorted":
        return
    seen: dict[str, str] = {}
    for name in sorted(written.names):
        if (twin := seen.setdefault(_folded(name), name)) != name:
            raise InputError(f"The labels {twin!r} and {name!r} may be one class; spell them alike.")
    words = sorted(name for name in written.names if _number(name) is None)
    if 2 * len(words) <= len(written.names):
        raise InputError(f"The label {words[0]!r} stands among class numbers; mend it, or set data.class_names.")


def _number(name: str) -> int | None:
    """Tables hold 17 as 17.0, 17,00 or 1.70e+01 too. Three decimals could be thousands, so they make no number."""
    if not re.fullmatch(r"[+-]?\d{1,18}([.,](0{1,2}|0{4,})|([.,]\d{1,20})?[eE]\+\d\d)?", name):
        return None
    number = Decimal(name.replace(",", "."))
    # 1.23e+03 may be a rounded 1234.
    is_exact = number == int(number) and int(number.as_tuple().exponent) <= 0
    return int(number) if is_exact else None


def _folded(name: str) -> str:
    number = _number(name)
    return unicodedata.normalize("NFC", name).casefold().replace("_", " ").strip() if number is None else str(number)


def _some(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names[:4])) + (", ..." if len(names) > 4 else "")
