"""The manual's commands and snippets run, and its links lead somewhere."""

import re
import runpy
import shlex
import subprocess
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tracenorm.cli import attack, report, train

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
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
    elif words[0] not in ("pip", "export"):
        program, *arguments = words[words[0] == "python" :]
        name = program.removeprefix("tracenorm-").removesuffix(".py")
        if really:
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
    assert (workplace / "sweeps/attacks/report.html").exists()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_to_files_and_headings(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
