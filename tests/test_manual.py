"""The manual's commands and snippets run, and its links lead somewhere."""

import re
import runpy
import shlex
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

import tracenorm
from tracenorm.cli import attack, report, train

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
PROGRAMS = {"train": train.main, "attack": attack.main, "report": report.main}
BRIEFLY = {
    "train": ["trainer.max_epochs=1", "trainer.limit_train_batches=2", "trainer.limit_val_batches=0"],
    "attack": ["samples=3", "allow_chance=true"],
}


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


@pytest.fixture(scope="module")
def workplace(tmp_path_factory):
    """A folder with the user's files that the pages speak of. Later pages read what earlier ones wrote."""
    folder = tmp_path_factory.mktemp("manual")
    factory = next(code for _, code in blocks(ROOT / "docs/own-model.md") if "def build" in code)
    (folder / "my_module.py").write_text(factory)
    torch.save(runpy.run_path(str(folder / "my_module.py"))["build"]().state_dict(), folder / "weights.pt")
    (folder / "my_model.py").write_text(
        next(code for _, code in blocks(ROOT / "docs/tutorial.md") if "def build" in code)
    )
    pixels = np.random.default_rng(0).integers(0, 256, (20, 12, 12, 3), np.uint8)
    np.savez(folder / "my.npz", x_test=pixels, y_test=np.arange(20) % 10)
    for number, image in enumerate(pixels):
        path = folder / "pets" / ("cat", "dog")[number % 2] / f"{number}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return folder


def run_command(line, really):
    words = shlex.split(line, comments=True)
    if words[:2] == ["python", "-m"]:
        assert any((ROOT / f"{words[2].replace('.', '/')}{end}").exists() for end in (".py", "/__main__.py"))
    elif words[0] == "make":
        subprocess.run(["make", "--dry-run", *words[1:]], cwd=ROOT, check=True, capture_output=True)
    elif words[0] not in ("pip", "export", "python3", "source"):
        program, *arguments = words[words[0] == "python" :]
        name = program.removeprefix("tracenorm-").removesuffix(".py")
        if really:
            arguments += ["attack.effort=0.1"] * ("threats=" in line)
            PROGRAMS[name]([*arguments, *BRIEFLY.get(name, [])])
        else:
            firsts = [re.match(r"(\[.*?\]|\{.*?\}|[^,])*", word)[0] for word in arguments if word != "-m"]
            PROGRAMS[name]([*firsts, "--cfg", "job"])


def test_every_command_and_snippet_runs(workplace, monkeypatch):
    monkeypatch.chdir(workplace)
    monkeypatch.syspath_prepend(workplace)
    for page in PAGES:
        names = {"__name__": "__main__"}
        for language, code in blocks(page):
            if language == "python":
                exec(code, names)
            elif language in ("bash", "sh"):
                for line in code.replace("\\\n", " ").splitlines():
                    run_command(line, really=language == "bash")
    assert (workplace / "sweeps/attacks/report.html").exists() and (workplace / "runs/paper/summary-1.tex").exists()


def test_the_reference_is_that_of_the_source():
    for page, content in runpy.run_path(str(ROOT / "scripts/reference.py"))["pages"]().items():
        assert page.read_text() == content, "run make docs"


def test_the_site_builds_without_a_warning(tmp_path):
    subprocess.run([sys.executable, "-m", "mkdocs", "build", "--site-dir", tmp_path], cwd=ROOT, check=True)
    assert "<table>" in (tmp_path / "reference/python.html").read_text()


def test_the_reference_explains_every_export_and_every_argument_of_an_attack():
    text = (ROOT / "docs/reference/python.md").read_text()
    entries = dict(re.findall(r"^### (\w+)\n(.*?)(?=^##|\Z)", text, re.MULTILINE | re.DOTALL))
    for name in set(tracenorm.__all__) - {"__version__"}:
        item = getattr(tracenorm, name)
        assert name in entries
        if isinstance(item, type) and issubclass(item, tracenorm.Attack):
            assert all(f"| `{field.name}` |" in entries[name] + entries["Attack"] for field in fields(item)), name


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
