import re
import subprocess
import sys
from math import comb

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import row, transfer

from tracenorm.cli.report import main
from tracenorm.report.charts import radius_charts, singular_values, step_charts, survival
from tracenorm.report.comparisons import mcnemar, paired_tables, seed_tables
from tracenorm.report.study import read_folders
from tracenorm.report.tables import accuracy_tables, class_tables, norm_tables, transfer_table
from tracenorm.report.transfer import matrices
from tracenorm.report.wording import percent, short_paths, threat_at
from tracenorm.results import Examples, merge_results, write_results


def study(folder, rows):
    write_results(folder, rows)
    return read_folders([folder])[0]


def cells(table):
    heads = [*table.labels, *(head for _, head in table.columns)]
    return [dict(zip(heads, (f"{c.text} {c.detail}".strip() for c in line), strict=True)) for line in table.lines]


def painted(drawing):
    from matplotlib.figure import Figure

    drawing.paint(figure := Figure())
    labels = [text.get_text().strip() for text in figure.legends[0].get_texts()]
    return dict(zip(labels, (line for line in figure.axes[0].lines if line.get_marker() != "x"), strict=True))


def test_the_worst_case_is_per_image_and_intervals_are_wilsons(tmp_path):
    rows = [row(tmp_path, "a", "pgd", 81, clean=90), row(tmp_path, "a", "fgsm", range(31, 90), clean=90, steps=1)]
    (table,) = accuracy_tables(study(tmp_path, rows))
    (line,) = cells(table)
    assert line["Clean"] == "90.0 [82.6, 94.5]"
    assert line["pgd-20"] == "81.0 [72.2, 87.5]"
    assert line["worst case"] == "50.0 [40.4, 59.6]"


def test_no_result_hides_another(tmp_path):
    rows = [
        row(tmp_path, "a", "pgd", 10, options={"loss": "dlr", "chunk": 32}),
        row(tmp_path, "a", "pgd", 20, options={"loss": "margin", "chunk": 32}),
        row(tmp_path, "a", "pgd", 30, options={"loss": "margin", "chunk": 32}),
        row(tmp_path, "b", "pgd", 40, options={"loss": "dlr", "chunk": 64}),
        row(tmp_path, "b", "pgd", 50, options={"loss": "dlr", "chunk": 64}, weights="retrained"),
    ]
    a, b, retrained = cells(*accuracy_tables(study(tmp_path, rows)))
    assert [a[f"pgd-20 loss={loss}"][:4] for loss in ("dlr", "margin", "margin repeat=2")] == ["10.0", "20.0", "30.0"]
    assert (b["pgd-20 loss=dlr"][:4], retrained["pgd-20 loss=dlr"][:4]) == ("40.0", "50.0")


def test_clean_accuracy_is_not_the_blind_spot_attacks(tmp_path):
    rows = [row(tmp_path, "a", "blind_spot", 1, clean=70, norm="linf-blindspot(0.8,0)"), row(tmp_path, "a", "pgd", 5)]
    assert cells(*accuracy_tables(study(tmp_path, rows)))[0]["Clean"].startswith("100.0")


def test_seeds_count_each_trained_model_once(tmp_path):
    rows = [row(tmp_path, f"m{seed}", "pgd", kept, train_seed=seed) for seed, kept in enumerate((35, 50, 60))]
    rows.append(row(tmp_path, "m0", "pgd", 45, train_seed=0, seed=1))
    assert cells(*seed_tables(study(tmp_path, rows)))[0]["pgd-20"] == "50.0 ± 10.0 (3)"


def test_attack_seeds_have_a_spread_too(tmp_path):
    rows = [row(tmp_path, "a", "pgd", kept, seed=seed) for seed, kept in enumerate((48, 50, 52))]
    assert cells(*seed_tables(study(tmp_path, rows)))[0]["pgd-20"] == "50.0 ± 2.0 (3)"


def test_models_that_differ_in_more_than_the_seed_are_not_averaged(tmp_path):
    rows = [row(tmp_path, f"eps{eps}-{seed}", "pgd", 50, train_seed=seed) for eps in (1, 3) for seed in (0, 1)]
    assert not list(seed_tables(study(tmp_path, rows)))


@given(st.integers(0, 3000), st.integers(-60, 60))
def test_the_paired_test_equals_the_binomial_sum_in_integers(first, gap):
    n = first + (second := max(0, first + gap))
    exact = 2 * sum(comb(n, k) for k in range(min(first, second) + 1)) / 2**n
    assert mcnemar(first, second) == pytest.approx(min(1, exact), rel=1e-8)


def test_checkpoints_are_paired_image_by_image(tmp_path):
    kept = {"runs/a/best.ckpt": 0, "runs/b/best.ckpt": range(59), "runs/c/best.ckpt": range(9, 60)}
    checkpoints = study(tmp_path, [row(tmp_path, path, "pgd", each) for path, each in kept.items()])
    line = cells(*paired_tables(checkpoints, ["runs/b", "c"]))[1]
    assert (line["only A"], line["only B"], line["p"]) == ("9", "1", f"{22 / 1024:.4f}")


def test_checkpoints_on_other_images_are_not_paired(tmp_path):
    rows = [row(tmp_path, "a", "pgd", 5), row(tmp_path, "b", "pgd", 5, images="others")]
    assert not list(paired_tables(study(tmp_path, rows)))


def test_an_untrusted_figure_is_never_a_plain_number(tmp_path):
    doubt = {"trusted": False, "flags": "zero_gradients", "norms": True}
    rows = [row(tmp_path, "a", "pgd", 74, train_seed=0, **doubt), row(tmp_path, "b", "pgd", 10, train_seed=1)]
    checkpoints = study(tmp_path, rows)
    assert cells(*accuracy_tables(checkpoints))[0]["pgd-20"] == "untrusted (74.0)"
    assert cells(*seed_tables(checkpoints))[0]["pgd-20"] == "untrusted (42.0)"
    assert cells(*norm_tables(checkpoints))[0]["Fooled (%)"] == "untrusted (26.0)"
    assert {line["worst case"] for line in cells(next(class_tables(checkpoints)))} == {"untrusted (74.0)"}
    paired = cells(*paired_tables(checkpoints))[1]
    assert (paired["A"], paired["p"]) == ("untrusted (74.0)", "untrusted")
    table = transfer_table(*matrices([transfer("a", "b", 74, trusted=False)]), rows)
    assert "untrusted (74.0)" in table.markdown() and r"untrusted {\scriptsize (74.0)}" in table.latex()


def test_classes_and_norms(tmp_path):
    checkpoints = study(tmp_path, [row(tmp_path, "a", "pgd", range(0, 80, 2), norms=True)])
    assert [line["worst case"][:4] for line in cells(*class_tables(checkpoints))] == ["40.0", "80.0", "0.0 "]
    (line,) = cells(*norm_tables(checkpoints))
    assert [line[head] for head in ("L2", "Nuclear", "Linf", "Rank")] == ["1.25", "0.75", "0.5", "2"]


def test_transfer_has_sources_down_and_targets_across():
    first, again = matrices(
        [transfer("a", "a", 1), transfer("a", "b", 2), transfer("b", "a", 3), transfer("a", "b", 4)]
    )
    a, b = cells(transfer_table(first, []))
    assert (a["b"][:3], b["a"][:3], b["b"]) == ("2.0", "3.0", "\N{EN DASH}")
    assert cells(transfer_table(again, []))[0]["b"].startswith("4.0")


def test_curves_follow_radius_and_steps(tmp_path):
    grid = {(3, 10): 30, (1, 10): 80, (3, 100): 20, (1, 100): 70}
    faults = {30: {"trusted": False, "flags": "weak_attack"}}
    rows = [row(tmp_path, "a", "pgd", k, eps=e, steps=steps, **faults.get(k, {})) for (e, steps), k in grid.items()]
    checkpoints = study(tmp_path, rows)
    lines = painted(*radius_charts(checkpoints))
    assert lines["pgd-10 (untrusted)"].get_xydata().tolist() == [[1, 80], [3, 30]]
    assert lines["worst case"].get_xydata().tolist() == [[1, 70], [3, 20]]
    assert painted(next(step_charts(checkpoints)))["pgd"].get_xydata().tolist() == [[10, 80], [100, 70]]


def test_a_minimal_norm_attack_gives_the_whole_curve():
    clean, robust = np.array([[0, 1, 1, 1, 1], [0, 0, 0, 0, 1]], bool)
    radii, accuracy = survival({"clean_correct": clean, "robust": robust, "distance": np.array([0, 2, 1, 2, np.inf])})
    assert (radii.tolist(), accuracy.tolist()) == ([0, 1, 2], [80, 60, 20])


def test_singular_values_are_the_differences():
    clean = np.full((1, 3, 3, 4), 0.5)
    examples = Examples(*np.zeros((4, 1)), clean, clean + np.eye(3, 4) * [0.1, -0.3, 0, 0])
    assert singular_values(examples)[0] == pytest.approx([0.3, 0.1, 0])


def test_wording():
    assert (threat_at("linf", 8 / 255), threat_at("l2", 0.2)) == ("linf, ε = 8/255", "l2, ε = 0.2")
    assert (percent(0.9999, 10_000), percent(1 / 50_000, 50_000)) == ("99.99", "0.002")
    assert list(short_paths(["/r/0/c/best.ckpt", "/r/1/c/best.ckpt"]).values()) == ["0", "1"]


@given(st.sets(st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map("/".join), min_size=1))
def test_short_paths_stay_distinct(paths):
    assert len(set(short_paths(paths).values())) == len(paths)


def test_a_sweep_reads_the_same_merged_or_not_and_beside_its_jobs(tmp_path):
    jobs = [tmp_path / name for name in "ab"]
    for job in jobs:
        write_results(job, [row(job, job.name, "pgd", 5)])
    unmerged = cells(*accuracy_tables(read_folders([tmp_path])[0]))
    merge_results(jobs, tmp_path)
    assert len(unmerged) == 2
    assert cells(*accuracy_tables(read_folders([tmp_path, jobs[0] / "results.csv"])[0])) == unmerged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no results.csv"),
        (["run", "--compare", "a", "z"], "z names no checkpoint"),
        (["run", "--compare", "a", "a"], "not two checkpoints"),
        (["run", "-o", "run/results.csv"], "ends in .html"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    write_results("run", [row("run", name, "pgd", 5) for name in "ab"])
    with pytest.raises(SystemExit, match="1"):
        main(arguments)
    assert re.fullmatch(f"Error: .*{message}.*\n", capsys.readouterr().err)
    assert not list(tmp_path.rglob("*.html"))


def test_help_loads_no_plotting_and_the_report_no_torch():
    code = """
import contextlib, sys
from tracenorm.cli.report import main
with contextlib.suppress(SystemExit):
    main(["--help"])
assert not {"matplotlib", "numpy"} & set(sys.modules)
import tracenorm.report
assert not {"torch", "matplotlib"} & set(sys.modules)
"""
    assert "--export" in subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, text=True).stdout
