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
from tracenorm.report import as_html, draw_examples, draw_transfer, write_report
from tracenorm.report.canvas import Drawing
from tracenorm.report.table import Cell, Table
from tracenorm.results import read_results, write_results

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
        rows.append(row(folder, path, "min_norm", 0, eps=None, steps=None, norm="l2", name=path, **more))
    write_results(folder, rows, [transfer(a, b, 50, attack=ODD) for a in PATHS for b in PATHS])
    main([str(folder), "--export", str(folder / "export")])
    return folder


def test_the_page_has_every_section_and_keeps_names_as_text(report):
    page = (report / "report.html").read_text(encoding="utf-8")
    sections = "accuracy radius choice seeds paired steps norms examples spectra transfer classes diagnostics commands"
    assert re.findall('<section id="(.*?)"', page) == sections.split()
    assert "<b>a_b" not in page and f">{PATHS[1]}<" in html.unescape(page)
    assert MEANINGS["zero_gradients"] in html.unescape(page)
    assert set(re.findall('href="#(.*?)"', page)) <= set(re.findall(' id="(.*?)"', page))
    assert all(target.startswith(("#", "data:")) for target in re.findall('(?:href|src)="(.*?)"', page))
    charts = [ElementTree.fromstring(b64decode(each)) for each in re.findall(r'svg\+xml;base64,(.*?)"', page)]
    texts = {text.strip() for chart in charts for text in chart.itertext()}
    assert {"_first$^$", "‖δ‖=0.99", "50% fall", "ε = 0.5"} <= texts


def test_every_table_and_figure_is_exported(report):
    kinds = {path.name.split("-")[0] + path.suffix for path in (report / "export").iterdir()}
    tables = ("summary", "accuracy", "seeds", "paired", "norms", "transfer", "classes")
    figures = {f"{name}.pdf" for name in ("summary", "radius", "choice", "steps", "examples", "spectra", "transfer")}
    assert kinds == {name + suffix for name in tables for suffix in (".md", ".tex")} | figures
    assert all(path.read_bytes().startswith(b"%PDF") for path in report.glob("export/*.pdf"))


@given(st.text("\\`*_<>&|$~#=+@[]()!;a", min_size=1))
def test_markdown_reads_back_as_the_same_text(text):
    names = [text, ODD, "[a](b)", "&amp;"]
    table = Table("t", ["name"], [], [[Cell(name)] for name in names], [])
    rendered = MarkdownIt().enable(["table", "strikethrough"]).render(table.markdown())
    assert re.findall("<td.*?>(.*?)</td>", rendered) == [html.escape(name, quote=False) for name in names]


def test_an_export_has_the_chosen_models_names_and_columns(tmp_path, monkeypatch):
    monkeypatch.setattr(Drawing, "save", lambda *_: None)
    kept = {"a": 10, "b": 20, "c": 30}
    rows = [row(tmp_path, path, "pgd", each, eps=8 / 255, defense=f"{path}d") for path, each in kept.items()]
    write_results(tmp_path, rows, [transfer(a, b, 50) for a in kept for b in kept])
    chosen = ["--models", "cd", "a", "--names", "Ours", "Base_line", "--columns", "clean", "linf:worst"]
    main([str(tmp_path), "--export", str(tmp_path), "--no-intervals", *chosen])
    assert (tmp_path / "columns-1.tex").read_text(encoding="utf-8").splitlines()[1:-2] == [
        r"\begin{tabular}{lrr}",
        r"\toprule",
        r" & \multicolumn{1}{c}{} & \multicolumn{1}{c}{$\ell_\infty$, $\varepsilon$ = 8/255} \\",
        r"\cmidrule(lr){3-3}",
        r"Model & Clean & worst case \\",
        r"\midrule",
        r"Ours & 100.0 & 30.0 \\",
        r"Base\_line & 100.0 & 10.0 \\",
    ]
    assert "| Ours | 50.0 | 50.0 |" in (tmp_path / "transfer-1.md").read_text(encoding="utf-8")


def test_the_notebooks_fragment_styles_only_itself_and_links_nowhere(report):
    fragment = as_html(read_results(report))
    style = re.sub(r"/\*.*?\*/|@media.*?{", "", re.search("<style>(.*?)</style>", fragment, re.S)[1])
    assert all(rule.strip().startswith(".tracenorm") for rule in re.findall("([^{}]+){", style))
    assert "<b>a_b" not in fragment and "href=" not in fragment and "<body" not in fragment
    assert "Of 6 figures, 3 are untrusted" in fragment and 'src="data:image/svg' in fragment


def test_latex_escapes_every_special_letter(report):
    escaped = r"=\textless{}b\textgreater{}a\_b\&c\$\textbackslash{}x\textasciicircum{}\$ 5\%\textbar{}\#\{"
    assert escaped in (report / "export/summary-1.tex").read_text(encoding="utf-8")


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


@pytest.fixture(scope="module")
def sweep(report):
    folder = report / "sweep"
    grid = [(f"m{model}", attack, eps) for model in range(10) for attack in ("pgd", "apgd") for eps in range(1, 11)]
    rows = [row(folder, path, attack, kept, n=1000, eps=eps) for kept, (path, attack, eps) in enumerate(grid)]
    write_results(folder, rows)
    write_report([folder], folder / "report.html")
    return folder


def test_a_large_sweep_keeps_every_figure_in_its_tables_and_few_pictures(sweep):
    page = (sweep / "report.html").read_text(encoding="utf-8")
    assert {f"{kept / 10:.1f}" for kept in range(200)} <= set(re.findall(r">([\d.]+)</[ab]> <small", page))
    assert page.count("<img") <= 16 and "draws all 20 figures" in page


FRAMES = """<!doctype html><link rel=icon href=data:,>%s
<script>onload = () => document.body.textContent =
  JSON.stringify([...document.querySelectorAll("iframe")].map(frame => {
  const page = frame.contentDocument, root = page.documentElement;
  const inSight = box => box.height > 0 && box.left >= 0 && box.right <= frame.width && box.bottom <= frame.height;
  const count = what => [...page.querySelectorAll(what)].filter(each => inSight(each.getBoundingClientRect())).length;
  const first = [".verdict", ".chart img", ".standings .word", ".standings td:not(.name)", "dd"].map(count);
  page.querySelectorAll("details").forEach(each => each.open = true);
  const drawn = [...page.images].every(image => image.naturalWidth > 0);
  return {first, spill: root.scrollWidth - root.clientWidth, drawn};
}))</script>"""


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs chromium on PATH")
def test_the_first_screen_of_a_laptop_and_a_phone_has_the_answer_with_no_error_or_request(report, sweep, tmp_path):
    """The page's own policy turns any attempt at a request into a console error."""
    names = "hf:microsoft/resnet-50", "timm:vit_base_patch16_224.augreg_in21k", "wideresnet_70_16_cutmix/best.pt"
    rows = [
        row(report / "three", name, "auto", 20 * i, norm=norm, eps=eps, defense="", trusted=i != 1)
        for i, name in enumerate(names)
        for norm, eps in (("linf", 4 / 255), ("nuclear", 1), ("nuclear", 3))
    ]
    write_results(report / "three", rows)
    write_report([report / "three"], report / "three/report.html")
    pages = ["/report.html", "/three/report.html", "/sweep/report.html"]
    sizes = "width=1366 height=768", "width=390 height=844"
    (report / "frames.html").write_text(
        FRAMES % "".join(f"<iframe src={p} {s}></iframe>" for p in pages for s in sizes)
    )
    asked = set()

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.add(self.path)

    flags = "headless disable-gpu disable-quic no-first-run disable-background-networking disable-component-update"
    flags += " disable-sync hide-scrollbars enable-logging=stderr dump-dom"
    flags += " no-sandbox" if hasattr(os, "geteuid") and os.geteuid() == 0 else ""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=report)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        command = ["chromium", *(f"--{flag}" for flag in flags.split()), f"--user-data-dir={tmp_path}"]
        address = f"http://127.0.0.1:{server.server_port}/frames.html"
        run = subprocess.run([*command, address], capture_output=True, text=True, timeout=120, check=True)
        server.shutdown()
    assert ":CONSOLE" not in run.stderr and asked == {"/frames.html", *pages}
    screens = json.loads(re.search("<body>(.*?)</body>", run.stdout)[1])
    assert all(screen["spill"] == 0 and screen["drawn"] for screen in screens)
    # The verdict, the chart, each model's word and figures; and for a few models, the sentences that rank them.
    assert [screen["first"] for screen in screens[:4]] == [[1, 1, 2, 8, 3]] * 2 + [[1, 1, 3, 12, 3]] * 2
    assert [screen["first"][:4] for screen in screens[4:]] == [[1, 1, 10, 50]] * 2
