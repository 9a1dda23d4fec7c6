"""The summary: names, trust and rankings, as the terminal prints them."""

import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st
from made_up_results import row, transfer

from tracenorm.flags import MEANINGS
from tracenorm.report import as_text
from tracenorm.report.names import model_names
from tracenorm.report.study import arrange
from tracenorm.report.summary import Summary
from tracenorm.results import Row, write_results

FIGURES = {"attack": "pgd", "norm": "linf", "eps": 1, "n": 1, "clean_accuracy": 1, "robust_accuracy": 1}
FIGURES |= {"ci_low": 0, "ci_high": 1}


def words(rows, *more):
    """The text on one line, whatever its layout."""
    return " ".join(as_text(rows, *more).split())


def model(checkpoint, model="lenet", defense="madry", **fields):
    return Row(checkpoint=checkpoint, model=model, defense=defense, **FIGURES | fields)


@pytest.mark.parametrize(
    ("models", "names"),
    [
        ([model("r/0/best")], ["lenet madry"]),
        ([model("r/0/best"), model("r/1/best", defense="menet")], ["madry", "menet"]),
        ([model("r/0/best"), model("r/1/best", "resnet")], ["lenet", "resnet"]),
        ([model("r/0/best"), model("r/1/best", "resnet", "menet")], ["lenet madry", "resnet menet"]),
        ([model(f"r/{i}/best", train_seed=i + 5) for i in (0, 1)], ["madry (seed 5)", "madry (seed 6)"]),
        ([model("r/big/best", train_seed=0), model("r/small/best", train_seed=1)], ["madry (big)", "madry (small)"]),
        ([model("a", n=100), model("a", n=1000)], ["madry (100 images)", "madry (1,000 images)"]),
        ([model("a"), model("a")], ["madry #1", "madry #2"]),
        ([model("hf:google/vit", defense=""), model("/far/away/own.pt", defense="")], ["hf:google/vit", "away/own.pt"]),
        ([model("a", name="Ours"), model("b", defense="menet")], ["Ours", "menet"]),
    ],
)
def test_models_are_named_by_what_tells_them_apart(models, names):
    assert model_names(models) == names


_PATHS = st.lists(st.sampled_from("0a"), min_size=1, max_size=4).map("/".join)
_CHOICES = {key: st.sampled_from(["", "a", "b"]) for key in ("model", "defense", "name")}


@given(st.lists(st.builds(model, _PATHS, train_seed=st.sampled_from([None, 0, 1]), **_CHOICES), min_size=1))
def test_no_two_models_share_a_name(models):
    assert len(set(model_names(models))) == len(models)


@pytest.mark.parametrize(
    ("a", "b", "sentence"),
    [
        ({"robust": 60}, {"robust": 50}, "a is the most robust, beyond chance (p = 0.002)."),
        ({"robust": 50}, {"robust": 90}, "b is the most robust, beyond chance (p < 0.0001)."),
        ({"robust": 53}, {"robust": 50}, "a leads, but the gap to b may be chance (p = 0.25)."),
        ({"robust": range(40, 100)}, {"robust": 50}, "a leads, but the gap to b may be chance (p = 0.34)."),
        ({"robust": 50}, {"robust": 50}, "a and b tie for the lead."),
        ({"robust": 0}, {"robust": 0}, "No model withstands it on any image."),
        (
            {"robust": 90, "trusted": False},
            {"robust": 50},
            "No verdict: a scores highest, but its figure is untrusted.",
        ),
        ({"robust": 10, "trusted": False}, {"robust": 50}, "b is the most robust, beyond chance (p < 0.0001)."),
        ({"robust": 60}, {"robust": 50, "images": "other"}, "a leads, but the gap to b may be chance (on other images"),
        ({"robust": 90}, {"robust": 50, "images": "other"}, "a is the most robust, beyond chance (on other images"),
        ({"robust": 60}, {"robust": 50, "attack": "auto"}, "(p = 0.002). The models met different attacks."),
        ({"robust": 60, "format": 1}, {"robust": 50}, "(p = 0.002). The figure is outdated."),
        ({"robust": 0, "eps": None}, {"robust": 0, "eps": None, "scale": 2}, "b is the most robust, beyond chance"),
    ],
)
def test_the_ranking_claims_no_more_than_the_images_show(tmp_path, a, b, sentence):
    rows = [row(tmp_path, name, **{"attack": "pgd", "name": name} | each) for name, each in (("a", a), ("b", b))]
    (ranking,) = Summary(arrange(rows)).rankings.values()
    assert sentence in ranking.sentence and ranking.sentence in words(rows)
    assert (ranking.leader is not None) == ("beyond" in ranking.sentence)


def test_the_leader_must_beat_every_other_model_and_not_only_the_second(tmp_path):
    kept = {"a": 60, "b": 53, "c": range(48, 100)}
    rows = [row(tmp_path, name, "pgd", each, name=name) for name, each in kept.items()]
    assert "a leads, but the gap to c may be chance" in words(rows)


@pytest.mark.parametrize(
    ("fields", "line", "verdict"),
    [
        ({}, "50.0 [40.4, 59.6] trusted", "found no sign"),
        ({"auto_gain": 0.04}, "trusted. Auto would take off about 4 points.", "found no sign"),
        ({"flags": "few_survivors"}, "50.0 [40.4, 59.6] trusted.", "the attack was not checked"),
        ({"format": 1}, "50.0 [40.4, 59.6] OUTDATED. A weaker revision", "The figure is outdated"),
        (
            {"trusted": False, "flags": "random not_checked"},
            "(50.0?) NOT CHECKED. The attack's",
            "The figure is not checked",
        ),
        (
            {"trusted": False, "flags": "zero_gradients"},
            f"(50.0?) UNTRUSTED. {MEANINGS['zero_gradients']}",
            "untrusted",
        ),
        (
            {"trusted": False, "flags": "weak_attack", "auto_gain": 0.45},
            "(50.0?) UNTRUSTED. The attack is weak: Auto would take off about 45 points",
            "The figure is untrusted",
        ),
    ],
)
def test_each_figure_says_whether_to_believe_it_and_why_not(tmp_path, fields, line, verdict):
    answer = words([row(tmp_path, "a", "pgd", 50, **fields)]).split("Accuracy by attack")[0]
    assert line in answer and verdict in answer and ("no sign" in answer) == ("no sign" in verdict)


def test_a_figure_of_zero_needs_no_remark_about_its_few_survivors(tmp_path):
    assert "[0.0, 3.7] trusted Accuracy by attack" in words([row(tmp_path, "a", "pgd", 0, flags="few_survivors")])


def test_the_answer_comes_first_and_a_weak_attack_beside_auto_casts_no_doubt_on_it(tmp_path):
    weak = {"trusted": False, "flags": "weak_attack", "auto_gain": 0.53, "clean": 98}
    auto = {"steps": None, "audited": 16, "audit_broken": 1, "clean": 98}
    rows = [row(tmp_path, "a", "fwnucl", 63, **weak), row(tmp_path, "a", "auto", 10, **auto)]
    answer, table = words(rows).split("Accuracy by attack")
    assert answer.endswith("lenet madry clean 98.0 [93.0, 99.4] linf 0.3 10.0 [5.5, 17.4] trusted ")
    assert "auto 10.0 [5.5, 17.4] 1 of 16 0.0s fwnucl-20 (63.0?) 53 0.0s weak_attack" in table


def test_a_median_distance_has_its_interval(tmp_path):
    rows = [row(tmp_path, "a", "min_norm", 0, n=10, eps=None, scale=10 / 255)]
    assert "linf, median distance 5.5/255 [2/255, 9/255] trusted" in words(rows)


def test_a_median_distance_says_how_many_images_were_never_fooled_and_what_auto_gains_there(tmp_path):
    answer = words([row(tmp_path, "a", "min_norm", 10, norm="pixels", eps=None, scale=100, auto_gain=0.05)])
    assert "pixels, median distance 50.5 [40, 61] trusted. Auto would take about 5 points off the accuracy at" in answer
    assert "10% of the correct images were never fooled" in answer


@pytest.mark.parametrize("count", [1, 9])
def test_the_text_is_ascii_within_100_columns_and_loses_no_figure(tmp_path, count):
    paths = [f"{'long_' * 12}/[bold]\x1b[2J{i}.pt" for i in range(count)]
    crowded = {"defense": "", "threat": "linf-mask(a_region_with_a_long_name.png), targets=random (seed 0)"}
    crowded |= {"names": [f"a long class name {i}" for i in range(12)], "auto_gain": 0.123, "audited": 128}
    crowded |= {"audit_broken": 10, "seconds": 12345.6, "norms": True, "saved_success_rate": 0.5, "n": 10_000}
    crowded |= {"flags": "gradient_free_wins unbounded_fails", "balanced_robust_accuracy": 0.9, "trusted": False}
    rows = [
        row(tmp_path, path, "carlini_wagner", 1001 + 2 * i + j, options={"loss": loss}, **crowded)
        for i, path in enumerate(paths)
        for j, loss in enumerate(("cross_entropy", "margin"))
    ]
    text = as_text(rows, [transfer(a, b, 50) for a in paths for b in paths])
    assert max(map(len, text.splitlines())) <= 100 and text.isascii() and "\x1b" not in text and "[bold]" in text
    assert {f"({(1001 + i) / 100:.2f}?)" for i in range(2 * count)} <= set(text.split())
    assert len(re.findall(r" 50\.0\b", text)) == count**2 and text.count("12345.6s") == 2 * count


def test_an_accented_name_reaches_an_ascii_terminal_without_matplotlib(tmp_path):
    write_results(tmp_path, [row(tmp_path, "a", "pgd", 5, name="modèle", names=("café", "猫"))])
    code = """
import pathlib, sys
from tracenorm.cli.report import print_results
sys.stdout.reconfigure(encoding="ascii")
print_results(pathlib.Path(sys.argv[1]))
assert "matplotlib" not in sys.modules
"""
    printed = subprocess.run([sys.executable, "-c", code, tmp_path], check=True, capture_output=True, text=True).stdout
    assert r"mod\xe8le" in printed and r"caf\xe9" in printed


@pytest.mark.parametrize(
    ("radii", "shown"),
    [
        ({"linf": 1, "nuclear": 3}, ["linf 1", "nuclear 1", "nuclear 2", "nuclear 3"]),
        ({"linf": 8}, ["linf 2", "linf 4", "linf 5", "linf 8"]),
        ({"linf": 8, "nuclear": 2}, ["linf 2", "linf 5", "nuclear 1", "nuclear 2"]),
    ],
)
def test_the_first_screen_spreads_its_four_threats_over_norms_and_radii(tmp_path, radii, shown):
    rows = [row(tmp_path, "a", "pgd", 5, norm=norm, eps=eps + 1) for norm in radii for eps in range(radii[norm])]
    assert [threat.plain for threat in Summary(arrange(rows)).headline_threats] == shown
