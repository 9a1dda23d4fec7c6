import csv
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tracenorm.errors import InputError
from tracenorm.flags import REVISIONS
from tracenorm.results import (
    Examples,
    Row,
    TransferRow,
    balanced,
    interval,
    load_examples,
    load_outcomes,
    merge_results,
    read_results,
    read_transfer,
    save_outcomes,
    summarise,
    worst_cases,
    write_results,
)
from tracenorm.results.sheets import read_sheet, write_sheet


def outcomes_of(success, score=None):
    success = np.asarray(success, bool)
    n = len(success)
    sizes = dict.fromkeys(("distance", "l2", "linf", "nuclear", "rank", "pixels", "passes"), np.arange(n) + 1.0)
    return sizes | {
        "index": np.arange(n),
        "label": np.arange(n) % 2,
        "clean_correct": np.ones(n, bool),
        "success": success,
        "robust": ~success,
        "score": np.zeros(n) if score is None else score,
    }


def stored(folder, attack, success, score=None, **columns):
    outcomes, path = outcomes_of(success, score), folder / "outcomes" / f"{attack}.npz"
    one, image = np.zeros(1, int), np.zeros((1, 1, 2, 2), np.float32)
    save_outcomes(path, outcomes, Examples(one, one, one, one > 0, image, image + 0.5, ["cat", "=dog"]))
    columns = {"checkpoint": "a.ckpt", "norm": "linf", "eps": 0.1} | columns
    return Row(attack=attack, outcomes=str(path), **summarise(outcomes), **columns)


@pytest.mark.parametrize(
    ("hits", "n", "published"), [(81, 263, (0.2553, 0.3662)), (0, 20, (0, 0.1611)), (29, 29, (0.8830, 1))]
)
def test_intervals_are_wilsons(hits, n, published):
    assert interval(hits, n) == pytest.approx(published, abs=1e-4)


def test_balanced_accuracy_sees_through_a_constant_prediction():
    labels = np.array([0] * 98 + [7] * 2)
    assert balanced(labels, labels == 0) == 0.5


def test_mean_norms_are_over_correct_images_and_leave_out_a_minimal_attacks_failures():
    outcomes = outcomes_of([1, 1, 1, 0]) | {"clean_correct": np.array([0, 1, 1, 1], bool)}
    outcomes["distance"] = np.array([0, 2, 3, np.inf])
    assert summarise(outcomes)["mean_l2"] is None
    assert summarise(outcomes, norms=True)["mean_l2"] == 3
    minimal = summarise(outcomes, minimal=True)
    assert (minimal["mean_l2"], minimal["median_distance"], minimal["success_rate"]) == (2.5, 3, 2 / 3)


@given(name=st.text(st.sampled_from("=+-@'\t\r\n\",;é< a1")))
def test_names_stay_text_and_read_back_unchanged(tmp_path_factory, name):
    path = tmp_path_factory.mktemp("sheet") / "results.csv"
    row = Row(checkpoint=name, attack="pgd", norm="l2", eps=8 / 255, **summarise(outcomes_of([0, 1, 1])))
    write_sheet(path, Row, [row])
    assert read_sheet(path, Row) == [row]
    with path.open(newline="", encoding="utf-8") as file:
        assert not next(csv.DictReader(file))["checkpoint"].startswith(("=", "+", "-", "@", "\t", "\r"))


def test_a_merged_folder_can_be_moved_and_read(tmp_path):
    top = tmp_path / "sweep"
    rows = [stored(top / "0", "pgd", [1, 0, 0, 0]), stored(top / "1", "fgsm", [0, 1, 0, 0])]
    figures = {"n": 4, "clean_accuracy": 1, "robust_accuracy": 0.5, "ci_low": 0.1, "ci_high": 0.9, "fooling_rate": 0.5}
    transfer = [TransferRow(source="a", target="b", attack="pgd", norm="linf", eps=0.1, **figures)]
    write_results(top / "0", rows[:1], transfer)
    write_results(top / "1", rows[1:])
    merge_results([top / "0", top / "1", top / "failed"], top)
    moved = shutil.move(top, tmp_path / "moved")

    merged = read_results(moved)
    assert [replace(row, outcomes="") for row in merged] == [replace(row, outcomes="") for row in rows]
    assert load_outcomes(merged[1].outcomes)["success"].tolist() == [False, True, False, False]
    assert load_examples(merged[0].outcomes).class_names == ["cat", "=dog"]
    assert read_transfer(moved) == transfer
    assert [row.robust_accuracy for row in read_sheet(moved / "worst_cases.csv", Row)] == [0.5]
    assert "pgd,linf,0.1,0,cat,2,1.0,0.5" in (moved / "classes.csv").read_text()


def test_worst_cases_never_mix_threat_models_radii_models_or_images(tmp_path):
    others = [{"norm": "l2"}, {"eps": 0.2}, {"weights": "b"}, {"images": "b"}, {"threat": "linf, targets=next"}]
    rows = [stored(tmp_path, f"other{i}", [0, 0, 1], **other) for i, other in enumerate(others)]
    rows += [stored(tmp_path, "pgd", [1, 0, 0]), stored(tmp_path, "fgsm", [0, 1, 0])]
    assert [len(case.members) for case in worst_cases(rows)] == [1] * 5 + [2]
    assert worst_cases(rows)[-1].outcomes["robust"].tolist() == [False, False, True]


def test_a_minimal_attack_joins_the_worst_case_with_the_images_within_the_radius(tmp_path):
    rows = [stored(tmp_path, "deepfool", [1, 1, 1, 1], eps=None), stored(tmp_path, "pgd", [0, 0, 0, 1], eps=2)]
    (case,) = worst_cases(rows)
    assert (case.row.eps, case.outcomes["robust"].tolist()) == (2, [False, False, True, False])


def test_a_random_model_is_not_judged_on_its_unluckiest_draw(tmp_path):
    rng = np.random.default_rng(0)
    rows = [stored(tmp_path, f"a{i}", rng.random(4000) < 0.05, rng.random(4000), random=True) for i in range(20)]
    assert worst_cases(rows)[0].row.robust_accuracy == pytest.approx(0.95, abs=0.01)
    strong = stored(tmp_path, "strong", np.ones(4000), np.full(4000, 2.0), random=True)
    assert worst_cases([*rows, strong])[0].row.robust_accuracy == 0


def test_format_1_stays_readable_also_as_a_spreadsheet_saves_it(tmp_path):
    text = "checkpoint,attack,norm,eps,n,clean_accuracy,robust_accuracy,ci_low,ci_high,trusted,note,format\r\n"
    (tmp_path / "results.csv").write_text(text + "'=a,pgd,linf,,4,1,0.5,0.1,0.9,FALSE,x,1\r\n,,\r\n", "utf-8-sig")
    (row,) = read_results(tmp_path)
    assert (row.checkpoint, row.eps, row.robust_accuracy, row.trusted) == ("=a", None, 0.5, False)


@pytest.mark.parametrize(("text", "message"), [("format\n3\n", "newer"), ("a;b\n1;2\n", "no column")])
def test_foreign_files_are_refused(tmp_path, text, message):
    (tmp_path / "results.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        read_results(tmp_path)


def test_truncated_outcomes_are_named(tmp_path):
    row, path = stored(tmp_path, "pgd", [1]), tmp_path / "outcomes" / "pgd.npz"
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(InputError, match=r"pgd\.npz"):
        load_outcomes(row.outcomes)


def test_reading_and_printing_results_needs_no_torch():
    code = "import sys, tracenorm.results, tracenorm.report; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_format_1_gets_the_settings_that_it_ran_with_and_stays_format_1_when_merged(tmp_path):
    old = [("pgd", "{}"), ("pgdnucl", '{"smoothing": 0.1}'), ("blind_spot", '{"inner": "PGD"}'), ("fgsm", "{}")]
    write_results(tmp_path, [stored(tmp_path, name, [1], settings=settings, format=1) for name, settings in old])
    rows = merge_results([tmp_path], tmp_path / "top")
    assert [row.arguments.get("smoothing") for row in rows] == [0, 0.1, 0, None]
    assert [row.arguments.get("soft_gradients") for row in rows] == [False, False, False, None]
    assert {(row.arguments["revision"], row.format, row.auto_gain, row.name) for row in rows} == {(1, 1, None, "")}
    assert read_results(tmp_path / "top") == rows


def test_a_row_is_outdated_once_its_attack_has_a_higher_revision(tmp_path, monkeypatch):
    monkeypatch.setitem(REVISIONS, "carlini_wagner", 2)
    assert stored(tmp_path, "carlini_wagner", [1]).outdated
    assert stored(tmp_path, "mine", [1], algorithm="CarliniWagner", settings='{"revision": 1}').outdated
    assert not stored(tmp_path, "carlini_wagner", [1], settings='{"revision": 2}').outdated
    assert not stored(tmp_path, "mine", [1]).outdated


def test_the_audits_sample_is_counted():
    audit = {"audited": np.array([1, 1, 0], bool), "audit_success": np.array([0, 1, 0], bool)}
    figures = summarise(outcomes_of([0, 1, 1]) | audit)
    assert (figures["audited"], figures["audit_broken"]) == (2, 1)
    assert summarise(outcomes_of([1]))["audited"] is None
