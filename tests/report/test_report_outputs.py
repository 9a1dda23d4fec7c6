import html
import json
import os
import re
import shutil
import subprocess
from base64 import b64decode
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread
from xml.etree import ElementTree

import matplotlib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import examples, row, transfer
from markdown_it import MarkdownIt
from PIL import Image

from tracenorm.cli.report import main
from tracenorm.flags import MEANINGS
from tracenorm.report import draw_examples, draw_transfer, write_report
from tracenorm.report.table import Cell, Table
from tracenorm.results import write_results

ODD = r"=<b>a_b&c$\x^$ 5%|#{~"
PATHS = ["_first$^$", f"[*{ODD}"]


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """A folder whose results fill every section, with an awkward name in every place."""
    folder, rows = tmp_path_factory.mktemp("report"), []
    for seed, path in enumerate(PATHS):
        texts = dict.fromkeys(("model", "defense", "data", "versions"), ODD) | {"command": f"attack {path} {'x' * 200}"}
        more = {"train_seed": seed, "names": (ODD, "猫"), "norms": True, "trusted": not seed, **texts}
        for eps, steps in ((1, 10), (2, 10), (2, 20)):
            rows.append(row(folder, path, f"_{ODD}", 90 // eps, eps=eps, steps=steps, flags="zero_gradients", **more))
    write_results(folder, rows, [transfer(a, b, 50, attack=ODD) for a in PATHS for b in PATHS])
    main([str(folder), "--export", str(folder / "export")])
    return folder


def test_the_page_has_every_section_and_keeps_names_as_text(report):
    page = (report / "report.html").read_text(encoding="utf-8")
    sections = "accuracy seeds paired radius steps norms examples transfer classes diagnostics commands"
    assert re.findall('<section id="(.*?)"', page) == sections.split()
    assert "<b>a_b" not in page and f">{ODD}<" in html.unescape(page)
    assert MEANINGS["zero_gradients"] in html.unescape(page)
    assert set(re.findall('href="#(.*?)"', page)) <= set(re.findall(' id="(.*?)"', page))
    assert all(target.startswith(("#", "data:")) for target in re.findall('(?:href|src)="(.*?)"', page))
    charts = [ElementTree.fromstring(b64decode(each)) for each in re.findall(r'svg\+xml;base64,(.*?)"', page)]
    assert any("_first$^$" in "".join(chart.itertext()) for chart in charts)


def test_every_table_and_figure_is_exported(report):
    kinds = {path.name.split("-")[0] + path.suffix for path in (report / "export").iterdir()}
    tables = ("accuracy", "seeds", "paired", "norms", "transfer", "classes")
    figures = {f"{name}.pdf" for name in ("radius", "steps", "examples", "transfer")}
    assert kinds == {name + suffix for name in tables for suffix in (".md", ".tex")} | figures
    assert all(path.read_bytes().startswith(b"%PDF") for path in report.glob("export/*.pdf"))


@given(st.text("\\`*_<>&|$~#=+@[]()!;a", min_size=1))
def test_markdown_reads_back_as_the_same_text(text):
    names = [text, ODD, "[a](b)", "&amp;"]
    table = Table("t", ["name"], [], [[Cell(name)] for name in names], [])
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(table.markdown())
    assert re.findall("<td.*?>(.*?)</td>", rendered) == [html.escape(name, quote=False) for name in names]


def test_latex_escapes_every_special_letter(report):
    escaped = r"=\textless{}b\textgreater{}a\_b\&c\$\textbackslash{}x\textasciicircum{}\$ 5\%\textbar{}\#\{"
    assert escaped in (report / "export/accuracy-1.tex").read_text(encoding="utf-8")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles(report, tmp_path):
    tables = "\n".join(path.read_text(encoding="utf-8") for path in report.glob("export/*.tex")).replace("猫", "cat")
    source = "\\documentclass{article}\\usepackage{booktabs}\\begin{document}\n" + tables + "\\end{document}"
    (tmp_path / "all.tex").write_text(source, encoding="utf-8")
    run = subprocess.run(["pdflatex", "-halt-on-error", "-draftmode", "all.tex"], cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout[-600:]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("shape", "count"), [((1, 28, 28), 6), ((3, 130, 200), 1), ((5, 1, 29), 2)])
def test_examples_of_any_shape_are_drawn_whatever_the_users_settings(tmp_path, shape, count):
    shown = examples(shape, ("$^$", "猫"), count)
    shown = shown._replace(clean=np.full_like(shown.clean, 0.2), adversarial=np.full_like(shown.clean, 0.4))
    with matplotlib.rc_context({"text.usetex": True, "image.origin": "lower"}):
        draw_examples(shown, tmp_path / "examples.png", ODD)
        assert matplotlib.rcParams["text.usetex"]
    grey = np.asarray(Image.open(tmp_path / "examples.png").convert("L"))
    clean, adversarial = (np.nonzero(grey == level)[0] for level in (51, 102))
    assert min(len(clean), len(adversarial)) > 5000 * count and np.median(clean) < np.median(adversarial)


def test_the_heat_map_hides_an_untrusted_figure(tmp_path):
    draw_transfer([transfer(ODD, "b", 41), transfer("b", ODD, 73, trusted=False)], tmp_path / "map.svg")
    texts = set(ElementTree.parse(tmp_path / "map.svg").getroot().itertext())
    assert {"41.0", "untrusted", ODD} <= texts and "73.0" not in texts


def test_a_large_sweep_keeps_every_figure_in_its_tables_and_few_pictures(tmp_path):
    grid = [(f"m{model}", attack, eps) for model in range(10) for attack in ("pgd", "apgd") for eps in range(1, 11)]
    rows = [row(tmp_path, path, attack, kept, n=1000, eps=eps) for kept, (path, attack, eps) in enumerate(grid)]
    write_results(tmp_path, rows)
    write_report([tmp_path], tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert {f"{kept / 10:.1f}" for kept in range(200)} <= set(re.findall(r">([\d.]+)</a> <small>", page))
    assert page.count("<img") <= 24 and "more figures" in page


FRAMES = """<!doctype html><link rel=icon href=data:,>
<iframe src=report.html width=1280></iframe><iframe src=report.html width=360></iframe>
<script>onload = () => document.body.textContent =
  JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, root = page.documentElement;
  page.querySelectorAll("details").forEach(each => each.open = true);
  return {spill: root.scrollWidth - root.clientWidth, drawn: [...page.images].map(image => image.naturalWidth > 0)};
}))</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_a_browser_shows_it_at_laptop_and_phone_widths_with_no_error_or_request(report, tmp_path):
    """The page's own policy turns any attempt at a request into a console error."""
    (report / "frames.html").write_text(FRAMES)
    asked = set()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.add(self.path)

    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync enable-logging=stderr dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=report)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
        address = f"http://127.0.0.1:{server.server_port}/frames.html"
        run = subprocess.run([*command, address], capture_output=True, text=True, timeout=120, check=True)
        server.shutdown()
    assert ":CONSOLE" not in run.stderr and asked == {"/frames.html", "/report.html"}
    laptop, phone = json.loads(re.search("<body>(.*?)</body>", run.stdout)[1])
    assert laptop == phone and phone["spill"] == 0 and set(phone["drawn"]) == {True}
