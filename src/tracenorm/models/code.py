"""A digest of the user's own source code behind a model, so that an edited factory counts as another model."""

import ast
import hashlib
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from importlib.util import find_spec, resolve_name
from pathlib import Path


def source_digest(modules: Iterable[str]) -> str:
    """Of these modules' files and all that they import, except installed ones. Comments and layout do not count."""
    waiting, seen, texts = list(modules), set(), {}
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        waiting += [parent] if (parent := name.rpartition(".")[0]) else []
        for path in _own_files(name):
            try:
                tree = ast.parse(path.read_bytes())
            except SyntaxError:  # Nothing has imported it, then.
                continue
            texts[path] = ast.unparse(tree)
            waiting += _imports(tree, package=name if path.name == "__init__.py" else parent)
    return hashlib.sha256(repr(sorted(texts.values())).encode()).hexdigest()


def _own_files(name: str) -> list[Path]:
    """Found without importing anything, so the answer does not depend on what earlier jobs have imported."""
    top, *inner = name.split(".")
    if top == "tracenorm" or (top in sys.modules and getattr(sys.modules[top], "__spec__", None) is None):
        return []
    if (spec := find_spec(top)) is None:
        return []
    places = [Path(folder, *inner) for folder in spec.submodule_search_locations or ()]
    paths = [path for place in places for path in (place / "__init__.py", Path(f"{place}.py"))]
    paths += [] if inner else [Path(spec.origin or "")]
    return [path for path in paths if path.suffix == ".py" and not _is_installed(path) and path.is_file()]


def _is_installed(path: Path) -> bool:
    return path.is_relative_to(sysconfig.get_path("stdlib")) or bool({"site-packages", "dist-packages"} & {*path.parts})


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    """Inside functions too. What is imported from a module may be a module itself."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= len(package.split(".")) * bool(package):
            base = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{base}.{alias.name}" for alias in node.names)
