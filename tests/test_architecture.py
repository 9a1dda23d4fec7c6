"""Imports point one way, as docs/architecture.md draws them."""

import ast
from pathlib import Path

import pytest

import tracenorm

SOURCE = Path(tracenorm.__file__).parent
ORDER = ["geometry", "runtime", "attacks", "models", "data", "results", "training", "report", "evaluation", "cli"]
FRAMEWORKS = {
    "torch": {"geometry", "runtime", "attacks", "models", "data", "training", "evaluation", "cli"},
    "pytorch_lightning": {"data", "training", "evaluation", "cli"},
    "hydra": {"cli"},
    "omegaconf": {"cli"},
    "wandb": {"cli"},
}


def imports(package):
    """Every module that the package's files import, inside functions too, as a list of its parts."""
    for path in (SOURCE / package).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from (alias.name.split(".") for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                assert node.level == 0, f"{path} has a relative import"
                yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_every_package_has_its_place():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_imports_point_up(package):
    found = list(imports(package))
    frameworks = {parts[0] for parts in found} & FRAMEWORKS.keys()
    assert {name for name in frameworks if package not in FRAMEWORKS[name]} == set()
    allowed = {*ORDER[: ORDER.index(package) + 1], "errors", "files", "flags"}
    allowed -= {"evaluation": {"training"}}.get(package, set())
    if package not in FRAMEWORKS["torch"]:
        allowed -= FRAMEWORKS["torch"]
    assert {parts[1] for parts in found if parts[0] == "tracenorm"} <= allowed
