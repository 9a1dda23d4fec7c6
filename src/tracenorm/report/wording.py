"""How names, radii and percentages are written, the same in every output."""

from collections.abc import Iterable
from itertools import takewhile
from pathlib import PurePath

UNTRUSTED = "untrusted"


def one_line(text: str, limit: int | None = None) -> str:
    """Without control characters, which break a table's line or an SVG file, and cut in the middle to `limit`."""
    text = "".join(letter if letter.isprintable() else " " for letter in text)
    return text if limit is None or len(text) <= limit else f"{text[: limit // 2]}…{text[-(limit // 2) + 1 :]}"


def percent(fraction: float, n: int) -> str:
    """With the decimals that tell one image in `n` from none."""
    return f"{100 * fraction:.{max(1, len(str(n - 1)) - 2)}f}"


def threat_at(threat: str, eps: float | None) -> str:
    return f"{threat}, any distance" if eps is None else f"{threat}, ε = {radius(eps)}"


def radius(eps: float | None) -> str:
    if eps is None:
        return "any"
    levels = round(eps * 255, 6)
    return f"{levels:g}/255" if levels.is_integer() and round(eps, 4) != eps else f"{eps:g}"


def short_paths(paths: Iterable[str]) -> dict[str, str]:
    """Each path without the folders and the file name that all of them share."""
    parts = {path: PurePath(path).parts for path in paths}
    spare = max(0, min(map(len, parts.values()), default=0) - 1)
    start = min(spare, _shared(parts.values()))
    end = min(spare - start, _shared(each[::-1] for each in parts.values()))
    return {path: str(PurePath(*each[start : len(each) - end])) for path, each in parts.items()}


def _shared(paths: Iterable[tuple[str, ...]]) -> int:
    return len(list(takewhile(lambda level: len(set(level)) == 1, zip(*paths, strict=False))))
