"""Write docs/reference/ from the docstrings, the configs and the flags, so that each fact stands once."""

import ast
import inspect
import re
import textwrap
from collections.abc import Iterable, Iterator
from itertools import pairwise
from pathlib import Path
from typing import Any

import tracenorm
from tracenorm import flags, report, results, training

ROOT = Path(__file__).parents[1]
NOTE = "<!-- `make docs` writes this page. To change it, edit the docstring or the config that it comes from. -->"
PYTHON = {
    "Evaluating a model": (tracenorm, "evaluate Evaluation AttackCallback load diagnose ReferenceModel InputError"),
    "Attacks": (
        tracenorm,
        "Attack Result Auto MinNorm FWNucl PGD PGDNucl APGD Square FGSM FGM IFGSM MIFGSM DeepFool CarliniWagner JSMA "
        "BlindSpot",
    ),
    "Sets": (tracenorm, "Ball LpBall NuclearBall SchattenBall GroupBall"),
    "Masked gradients": (tracenorm, "BPDA EOT"),
    "Training": (training, "Defense Adversarial Trades NFGSM Optimization moving_average speed_up"),
    "Results": (results, "read_results load_outcomes accuracy_curve paired_test"),
    "Reports": (report, "write_report as_text as_html"),
}
MEMBERS = {"Attack": "__call__|curve|perturb", "Result": "", "Evaluation": "", "Ball": "norm|oracle|project"}
"""The classes whose members are listed, with a pattern for those that a user needs."""
CONFIGS = {
    "tracenorm-attack": "attack.yaml",
    "tracenorm-train": "train.yaml",
    "Both programs": "job.yaml",
    "Attacks": "attack/**/*.yaml",
    "Data": "data/*.yaml",
    "Models": "model/**/*.yaml",
    "Defences": "defense/*.yaml",
    "Recipes": "experiment/recipes/best/*.yaml",
    "Trainer": "trainer/*.yaml",
    "Loggers": "logger/*.yaml",
    "Launchers": "hydra/launcher/*.yaml",
}


def table(header: Iterable[str], rows: Iterable[Iterable[str]]) -> str:
    lines = [[" ".join(cell.split()).replace("|", r"\|") for cell in row] for row in (header, *rows)]
    lines.insert(1, ["---"] * len(lines[0]))
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def meanings(item: Any) -> dict[str, str]:
    """Each argument's entry under "Args:". A class takes them over from its bases."""
    found = {}
    for owner in reversed(getattr(item, "__mro__", [item])):
        entries = inspect.cleandoc(owner.__doc__ or "").partition("\nArgs:")[2]
        found |= dict(re.findall(r"^    (\w+): (.*(?:\n {8}.*)*)", entries, re.MULTILINE))
    return found


def call(function: Any) -> str:
    """The parameters with their defaults, and without their types."""
    signature = inspect.signature(function)
    bare = [each.replace(annotation=each.empty) for each in signature.parameters.values() if each.name != "self"]
    return str(inspect.Signature(bare))


def members(kind: type) -> Iterator[tuple[str, str]]:
    """The class's own public fields, properties and methods that have a docstring."""
    body = ast.parse(inspect.getsource(kind)).body[0].body
    for field, after in pairwise(body):
        if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
            yield f"`{field.target.id}`", after.value.value
    for node in body:
        if isinstance(node, ast.FunctionDef) and not re.match(r"_(?!_call)", node.name) and ast.get_docstring(node):
            member = getattr(kind, node.name)
            yield f"`{node.name}{call(member) if callable(member) else ''}`", ast.get_docstring(node)


def arguments(item: Any) -> Iterator[tuple[str, str, str]]:
    """An attack leaves to `Attack` those that it does not change."""
    known, shared = meanings(item), inspect.signature(tracenorm.Attack).parameters
    for name, parameter in inspect.signature(item).parameters.items():
        is_shared = name in shared and item is not tracenorm.Attack and tracenorm.Attack in getattr(item, "__mro__", ())
        if name in known and not (is_shared and parameter.default == shared[name].default):
            default = "" if parameter.default is parameter.empty else f"`{parameter.default!r}`"
            yield f"`{name}`", default, "See [Attack](#attack)." if is_shared else known[name]


def entry(module: Any, name: str) -> Iterator[str]:
    item = getattr(module, name)
    is_made_by_users = name not in ("Result", "Evaluation", "InputError", "Ball")
    yield f"### {name}"
    signature = f"{module.__name__}.{name}{call(item) if is_made_by_users else ''}"
    yield f"```text\n{textwrap.fill(signature, 100, subsequent_indent='    ')}\n```"
    yield inspect.getdoc(item).partition("\nArgs:")[0].strip()
    if is_made_by_users and (rows := list(arguments(item))):
        yield table(("Argument", "Default", "Meaning"), rows)
    if name in MEMBERS:
        yield table(("Member", "Meaning"), (row for row in members(item) if re.match(MEMBERS[name], row[0][1:])))


def python() -> Iterator[str]:
    yield "# Python"
    for heading, (module, names) in PYTHON.items():
        yield f"## {heading}"
        for name in names.split():
            yield from entry(module, name)


def settings() -> Iterator[str]:
    yield "# Settings"
    yield (
        "These are the configs of the command line. `attack=pgd` chooses the file `attack/pgd`, and `attack.steps=40` "
        "sets one of its keys. A `null` stands for the default of the [Python class](python.md) that `_target_` names, "
        "which also explains the key. Add `--cfg job` to a command to print all of its settings."
    )
    for heading, pattern in CONFIGS.items():
        yield f"## {heading}"
        for path in sorted((ROOT / "conf").glob(pattern)):
            if "*" in pattern:
                yield f"### {path.relative_to(ROOT / 'conf').with_suffix('').as_posix()}"
            text = re.split(r"^hydra:", path.read_text(), flags=re.MULTILINE)[0]
            yield f"```yaml\n{text.strip()}\n```"


def signs() -> Iterator[str]:
    def trusted(flag: str) -> str:
        return "Yes" if flag in flags.HANDLED else "Only beside `bpda`" if flag in flags.REPAIRED_BY_BPDA else "No"

    yield "# Flags"
    yield "A flag names something that a check found. [Reading a result](../reading-results.md) explains the checks."
    rows = ((f"`{flag}`", meaning, trusted(flag)) for flag, meaning in flags.MEANINGS.items())
    yield table(("Flag", "Meaning", "Can the figure be trusted?"), rows)


def pages() -> dict[Path, str]:
    made = {"python": python(), "settings": settings(), "flags": signs()}
    return {ROOT / f"docs/reference/{name}.md": "\n\n".join([NOTE, *parts]) + "\n" for name, parts in made.items()}


if __name__ == "__main__":
    for page, content in pages().items():
        page.write_text(content)
