"""Imports point one way, as docs/architecture.md draws them, and the exports have their real types."""

import ast
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import tracenorm

SOURCE = Path(tracenorm.__file__).parent
ORDER = ["geometry", "runtime", "attacks", "models", "data", "results", "report", "evaluation", "training", "cli"]
FRAMEWORKS = {
    "torch": {"geometry", "runtime", "attacks", "models", "data", "training", "evaluation", "cli"},
    "pytorch_lightning": {"data", "training", "evaluation", "cli"},
    "hydra": {"cli"},
    "omegaconf": {"cli"},
    "wandb": {"cli"},
}


def name_of(path):
    return ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(".__init__")


MODULES = {name_of(path): path for path in SOURCE.rglob("*.py")}


def imports(path):
    """Every module that the file imports, also inside functions and under TYPE_CHECKING."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level == 0, f"{path} has a relative import"
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)


def test_every_package_has_its_place():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(ORDER)


@pytest.mark.parametrize("package", ORDER)
def test_imports_point_up(package):
    found = [name.split(".") for path in (SOURCE / package).rglob("*.py") for name in imports(path)]
    frameworks = {parts[0] for parts in found} & FRAMEWORKS.keys()
    assert {name for name in frameworks if package not in FRAMEWORKS[name]} == set()
    allowed = {*ORDER[: ORDER.index(package) + 1], "errors", "files", "flags"}
    if package not in FRAMEWORKS["torch"]:
        allowed -= FRAMEWORKS["torch"]
    assert {".".join(parts[1:2]) for parts in found if parts[0] == "tracenorm"} <= allowed


def test_no_files_import_each_other_in_a_cycle():
    graph = {name: MODULES.keys() & set(imports(path)) for name, path in MODULES.items()}
    order = list(TopologicalSorter(graph).static_order())  # raises an error that names the cycle
    assert order.index("tracenorm.evaluation.evaluator") < order.index("tracenorm.evaluation.callback")


def test_type_checkers_see_each_export_as_the_object_that_loads():
    lines = [line for line in ast.parse((SOURCE / "__init__.pyi").read_text()).body if isinstance(line, ast.ImportFrom)]
    # A stub exports only what it imports as `X as X`.
    typed = {each.asname: getattr(import_module(line.module), each.name) for line in lines for each in line.names}
    assert typed == {name: getattr(tracenorm, name) for name in tracenorm.__all__}
    assert set(import_module("tracenorm.attacks").__all__) <= typed.keys()
