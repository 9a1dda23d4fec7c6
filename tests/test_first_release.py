"""A checkpoint, a stopped training run and a results folder that release 0.1.0 wrote open whole."""

import shutil
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf

import tracenorm
from tracenorm.cli import attack, report, train
from tracenorm.cli.loggers.curves import read_curves
from tracenorm.results import load_examples, load_outcomes, read_results, worst_cases

CHECKPOINT, FACTORY = "training/checkpoints/last.ckpt", "first_release_model.build"


@pytest.fixture(autouse=True)
def copied(tmp_path, monkeypatch):
    shutil.copytree(Path(__file__).parent / "fixtures" / "format1", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)


def command_of(folder):
    return list(OmegaConf.load(f"{folder}/.hydra/overrides.yaml"))


def test_the_checkpoint_gives_the_logits_that_it_gave():
    logits = tracenorm.load(CHECKPOINT, FACTORY)(torch.linspace(0, 1, 784).view(1, 1, 28, 28))
    expected = [-1.4237, -3.34, -0.0814, -0.8966, -0.7102, -1.022, -2.0452, 0.0406, -1.0538, 0.6686]
    assert logits[0].tolist() == pytest.approx(expected, abs=1e-4)


def test_the_checkpoint_is_attacked_on_the_same_digits():
    model = ["model=custom", f"model.factory={FACTORY}", f"checkpoint={CHECKPOINT}"]
    attack.main([*model, "samples=20", "attack=pgd", "hydra.run.dir=again"])
    (now,), then = read_results("again"), read_results("results")[1]
    assert (now.defense, now.eps, now.clean_accuracy, now.robust_accuracy) == ("madry", 0.3, 0.85, 0)
    for column in ("index", "label", "clean_correct"):
        assert load_outcomes(now.outcomes)[column].tolist() == load_outcomes(then.outcomes)[column].tolist()


def test_the_stopped_training_resumes():
    before = read_curves(Path("training"))
    train.main([*command_of("training"), "hydra.run.dir=training"])
    after = read_curves(Path("training"))
    assert after[: len(before)] == before
    assert [point["epoch"] for point in after if "train/loss" in point] == [0, 1]
    assert torch.load(CHECKPOINT, weights_only=True)["averaging_state"]["n_averaged"] == 16


@pytest.mark.parametrize("setting", ["smoothing=0.2", "momentum=0.5"])
def test_the_stopped_training_is_not_resumed_with_another_attack(setting, capsys):
    with pytest.raises(SystemExit):
        train.main([*command_of("training"), f"defense.attack.{setting}", "hydra.run.dir=training"])
    assert "different work" in capsys.readouterr().err


def test_the_results_hold_their_rows_outcomes_and_examples():
    rows = read_results("results")
    figures = [(row.attack, row.norm, row.eps, row.robust_accuracy, row.trusted) for row in rows]
    assert figures == [
        ("fwnucl", "nuclear", 1, 0.7, True),
        ("pgd", "linf", 0.3, 0, True),
        ("auto", "nuclear", 1, 0.6, True),
    ]
    for row in rows:
        assert load_outcomes(row.outcomes)["robust"].mean() == row.robust_accuracy
        examples = load_examples(row.outcomes)
        assert examples.clean.shape[1:] == examples.adversarial.shape[1:] == (1, 28, 28)
        assert (examples.clean != examples.adversarial).any()
    assert {case.row.norm: case.row.robust_accuracy for case in worst_cases(rows)} == {"nuclear": 0.6, "linf": 0}


def test_the_results_make_a_report():
    report.main(["results"])
    (page,) = Path().rglob("report.html")
    assert all(word in page.read_text() for word in ("fwnucl", "60.0", "data:image/"))
