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
from tracenorm.report.charts import radius_charts, singular_values, step_charts
from tracenorm.report.comparisons import paired_tables, seed_tables
from tracenorm.report.names import short_paths
from tracenorm.report.pictures import falling_radii, resized
from tracenorm.report.ranking import mcnemar
from tracenorm.report.study import read_folders
from tracenorm.report.summary import Summary
from tracenorm.report.tables import (
    accuracy_tables,
    chosen_tables,
    class_tables,
    norm_tables,
    summary_table,
    transfer_table,
)
from tracenorm.report.transfer import matrices
from tracenorm.report.wording import ELL, Threat, percent
from tracenorm.results import Examples, merge_results, write_results


def study(folder, rows):
    write_results(folder, rows)
    return read([folder])


def read(folders):
    return Summary(read_folders(folders)[0])


def cells(table):
    heads = [*table.labels, *(head for _, head in table.columns)]
    return [dict(zip(heads, (" ".join(filter(None, c[:3])) for c in line), strict=True)) for line in table.lines]


def painted(drawing):
    from matplotlib.figure import Figure

    drawing.paint(figure := Figure())
    labels = [text.get_text().strip() for text in figure.legends[0].get_texts()]
    return dict(zip(labels, (line for line in figure.axes[0].lines if line.get_marker() != "x"), strict=True))


def test_the_worst_case_is_per_image_and_intervals_are_wilsons(tmp_path):
    rows = [row(tmp_path, "a", "pgd", 81, clean=90), row(tmp_path, "a", "fgsm", range(31, 90), clean=90, steps=1)]
    summary = study(tmp_path, rows)
    (line,) = cells(*accuracy_tables(summary))
    assert cells(summary_table(summary, []))[0]["Clean"] == "90.0 [82.6, 94.5]"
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
    dlr, *others = (f"pgd-20 loss={loss}" for loss in ("dlr (worst case)", "margin", "margin repeat=2"))
    assert [a[head][:4] for head in (dlr, *others)] == ["10.0", "20.0", "30.0"]
    assert (b[dlr][:4], retrained[dlr][:4]) == ("40.0", "50.0")


def test_clean_accuracy_is_not_the_blind_spot_attacks(tmp_path):
    rows = [row(tmp_path, "a", "blind_spot", 1, clean=70, norm="linf-blindspot(0.8,0)"), row(tmp_path, "a", "pgd", 5)]
    assert cells(summary_table(study(tmp_path, rows), []))[0]["Clean"].startswith("100.0")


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
    summary = study(tmp_path, [row(tmp_path, path, "pgd", each) for path, each in kept.items()])
    line = cells(*paired_tables([summary], ["runs/b", "c"]))[1]
    assert (line["only A"], line["only B"], line["p"]) == ("9", "1", f"{22 / 1024:.4f}")


def test_checkpoints_on_other_images_are_not_paired(tmp_path):
    rows = [row(tmp_path, "a", "pgd", 5), row(tmp_path, "b", "pgd", 5, images="others")]
    assert not list(paired_tables([study(tmp_path, rows)]))


def test_an_untrusted_figure_is_never_a_plain_number(tmp_path):
    doubt = {"trusted": False, "flags": "zero_gradients", "norms": True}
    rows = [row(tmp_path, "a", "pgd", 74, train_seed=0, **doubt), row(tmp_path, "b", "pgd", 10, train_seed=1)]
    summary = study(tmp_path, rows)
    assert cells(*accuracy_tables(summary))[0]["pgd-20"] == "untrusted (74.0)"
    assert cells(*seed_tables(summary))[0]["pgd-20"] == "untrusted (42.0)"
    assert cells(*norm_tables(summary))[0]["Fooled (%)"] == "untrusted (26.0)"
    assert {line["ε = 0.3"] for line in cells(next(class_tables(summary)))} == {"untrusted (74.0)"}
    paired = cells(*paired_tables([summary]))[1]
    assert (paired["A"], paired["p"]) == ("untrusted (74.0)", "untrusted")
    table = transfer_table(*matrices([transfer("a", "b", 74, trusted=False)]), rows)
    assert "untrusted (74.0)" in table.markdown()
    assert "a & (74.0) \\\\[-0.6ex]\n{\\scriptsize } & {\\scriptsize untrusted}" in table.without_intervals().latex()


def test_classes_and_norms(tmp_path):
    summary = study(tmp_path, [row(tmp_path, "a", "pgd", range(0, 80, 2), norms=True)])
    assert [line["ε = 0.3"][:4] for line in cells(*class_tables(summary))] == ["40.0", "80.0", "0.0 "]
    (line,) = cells(*norm_tables(summary))
    assert [line[head] for head in (f"{ELL}₂", "Nuclear", f"{ELL}∞", "Rank")] == ["1.25", "0.75", "0.5", "2"]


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
    summary = study(tmp_path, rows)
    lines = painted(*radius_charts(summary))
    assert lines["pgd-10 (untrusted)"].get_xydata().tolist() == [[0, 100], [1, 80], [3, 30]]
    assert lines["worst case"].get_xydata().tolist() == [[0, 100], [1, 70], [3, 20]]
    assert painted(next(step_charts(summary)))["pgd"].get_xydata().tolist() == [[10, 80], [100, 70]]


def test_curves_that_coincide_are_told_apart_and_linf_radii_are_in_levels(tmp_path):
    rows = [row(tmp_path, path, "pgd", 0, eps=k / 255, defense=path) for path in "abc" for k in (4, 8)]
    lines = list(painted(*radius_charts(study(tmp_path, rows))).values())
    assert len({line.get_marker() for line in lines}) == 3 and {line.get_fillstyle() for line in lines} == {"none"}
    assert [line.get_linestyle() for line in lines] == ["-", "--", "--"]
    assert [tick.get_text() for tick in lines[0].axes.get_xticklabels()] == ["0", "2/255", "4/255", "6/255", "8/255"]
    assert lines[0].axes.get_xlabel() == r"Radius ε, $\ell_\infty$"


def test_a_minimal_norm_attack_gives_the_whole_curve_in_its_band(tmp_path):
    rows = [row(tmp_path, "a", "min_norm", [0], n=5, clean=4, eps=None, scale=5)]  # distances: none, 4, 3, 2, wrong
    (line,) = painted(*radius_charts(study(tmp_path, rows))).values()
    assert line.get_xydata()[:4] == pytest.approx(np.array([[0, 80], [2, 60], [3, 40], [4, 20]]))
    (band,) = line.axes.collections
    assert band.get_paths()[0].contains_point((2.5, 95)) and line.axes.get_xlim()[0] == 0


def test_distances_have_a_median_with_an_interval_and_a_paired_test(tmp_path):
    minimal = {"eps": None, "norm": "nuclear", "n": 10, "steps": None}
    rows = [row(tmp_path, "a", "min_norm", 0, scale=10, **minimal), row(tmp_path, "b", "min_norm", 0, **minimal)]
    summary = study(tmp_path, rows)
    assert cells(*norm_tables(summary))[0]["Median distance"] == "5.5 [2, 9]"
    (line,) = paired_tables([summary])[1].lines
    assert [cell.text for cell in line] == ["min_norm", "5.5", "0.55", "10", "0", "0", f"{2 / 1024:.4f}"]


def test_a_worst_case_that_a_curve_has_lowered_says_so_and_is_paired_too(tmp_path):
    rows = [row(tmp_path, name, "auto", 100) for name in "ab"]
    rows += [row(tmp_path, "a", "min_norm", 0, eps=None), row(tmp_path, "b", "min_norm", 0, eps=None, scale=0.5)]
    summary = study(tmp_path, rows)
    assert "examples of min_norm" in next(accuracy_tables(summary)).note
    line = cells(paired_tables([summary])[0])[-1]
    assert (line["Attack"], line["only A"], line["only B"]) == ("worst case", "30", "0")


def test_the_radii_where_images_fall_leave_out_a_share_that_the_attack_never_reached(tmp_path):
    assert falling_radii(row(tmp_path, "a", "min_norm", 0, eps=None, scale=100)) == {0.1: 10, 0.5: 50, 0.9: 90}
    assert falling_radii(row(tmp_path, "a", "min_norm", 20, eps=None, scale=100)) == {0.1: 10, 0.5: 50}
    assert falling_radii(row(tmp_path, "a", "min_norm", 0, eps=None, clean=0)) == {}


@pytest.mark.parametrize("radius", [1, 5])
def test_a_resized_perturbation_has_the_radius_under_it(radius):
    clean, delta = np.full((3, 4, 4), 0.4), np.zeros((3, 4, 4))
    delta[:, 0, :2] = 0.1

    def change(norm, distance):
        return resized(clean, clean + delta, distance, norm, radius) - clean

    assert np.abs(change("l1", 0.6)).sum() == pytest.approx(min(radius, 3.6))  # The pixel range ends at 1.
    assert np.count_nonzero(change("l0", 6)) == np.count_nonzero(change("pixels", 2).any(0)) == radius


def test_each_norm_has_one_table_with_no_empty_or_repeated_column(tmp_path):
    grid = [("linf", 0.3, "pgd", 9), ("linf", 0.3, "auto", 5), ("l2", 1, "fgm", 7), ("l2", 2, "fgm", 3)]
    rows = [row(tmp_path, m, name, kept, norm=norm, eps=eps, steps=1) for m in "ab" for norm, eps, name, kept in grid]
    l2, linf = accuracy_tables(study(tmp_path, rows))
    assert list(cells(linf)[0]) == ["Model", "pgd", "auto (worst case)"] and linf.title.endswith(f"{ELL}∞, ε = 0.3")
    assert [(line["Radius"], line["fgm"][:3]) for line in cells(l2)] == [
        ("ε = 1", "7.0"),
        ("", "7.0"),
        ("ε = 2", "3.0"),
        ("", "3.0"),
    ]
    assert list(cells(l2)[0]) == ["Radius", "Model", "fgm"]


def test_columns_are_chosen_by_norm_radius_and_attack(tmp_path):
    grid = [("linf", 4 / 255, "pgd"), ("linf", 8 / 255, "pgd"), ("linf", 8 / 255, "apgd"), ("l2", 0.5, "pgd")]
    rows = [row(tmp_path, "a", name, 40 - i, norm=norm, eps=eps) for i, (norm, eps, name) in enumerate(grid)]
    (table,) = chosen_tables([study(tmp_path, rows)], ["linf:8/255:worst", "clean", "pgd", "l2:pgd-20"])
    assert [cell.text for cell in table.lines[0][1:]] == ["38.0", "100.0", "37.0", "40.0", "39.0"]


def test_singular_values_are_the_differences():
    clean = np.full((1, 3, 3, 4), 0.5)
    examples = Examples(*np.zeros((4, 1)), clean, clean + np.eye(3, 4) * [0.1, -0.3, 0, 0])
    assert singular_values(examples)[0] == pytest.approx([0.3, 0.1, 0])


def test_wording():
    assert [Threat(*each).label for each in (("linf", 8 / 255), ("l2-mask", 0.2), ("l1.5", 0.5 / 255))] == [
        f"{ELL}∞, ε = 8/255",
        f"{ELL}₂-mask, ε = 0.2",
        "l1.5, ε = 0.5/255",
    ]
    assert (percent(0.9999, 10_000), percent(1 / 50_000, 50_000)) == ("99.99", "0.002")
    assert list(short_paths(["/r/0/c/best.ckpt", "/r/1/c/best.ckpt"]).values()) == ["0", "1"]


@given(st.sets(st.lists(st.sampled_from("ab"), min_size=1, max_size=4).map("/".join), min_size=1))
def test_short_paths_stay_distinct(paths):
    assert len(set(short_paths(paths).values())) == len(paths)


def test_a_sweep_reads_the_same_merged_or_not_and_beside_its_jobs(tmp_path):
    jobs = [tmp_path / name for name in "ab"]
    for job in jobs:
        write_results(job, [row(job, job.name, "pgd", 5)])
    unmerged = cells(*accuracy_tables(read([tmp_path])))
    merge_results(jobs, tmp_path)
    assert len(unmerged) == 2
    assert cells(*accuracy_tables(read([tmp_path, jobs[0] / "results.csv"]))) == unmerged


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere"], "no results.csv"),
        (["run", "--compare", "a", "z"], "z names no checkpoint"),
        (["run", "--compare", "a", "a"], "not two checkpoints"),
        (["run", "--models", "z"], "z names no checkpoint"),
        (["run", "--names", "only one"], "do not match the 2 models"),
        (["run", "--names", "same", "same"], "do not match the 2 models"),
        (["run", "--columns", "l2:pgd"], "l2:pgd names no column.*linf:0.3:pgd-20"),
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
