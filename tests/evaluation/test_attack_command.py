import csv
import os
import subprocess
import sys
from itertools import count
from pathlib import Path

import linear_task
import numpy as np
import pytest
import torch
from linear_task import Linear, linf_distances, sample
from PIL import Image

from tracenorm.cli.attack import main
from tracenorm.cli.attack_inputs import expand
from tracenorm.cli.report import print_results
from tracenorm.data import prepare
from tracenorm.evaluation import folder as publishing
from tracenorm.evaluation.evaluator import Evaluator
from tracenorm.models.checkpoint import save
from tracenorm.results import load_examples, load_outcomes, read_results, read_transfer

IMAGES, LABELS = sample(61)
DISTANCES = linf_distances(IMAGES, LABELS).numpy()
MODEL = "model=custom model.factory=linear_task.Linear"
OWN = f"{MODEL} checkpoint=a.pt data=npz data.path=task.npz"
DRAW, WRITE_REPORT = publishing._draw, publishing.write_report


def write_data(path, images=IMAGES, labels=LABELS):
    np.savez(path, x_test=images.numpy(), y_test=labels.numpy())


@pytest.fixture
def attack(tmp_path, monkeypatch):
    """Runs the command in a folder with task.npz and the weights a.pt and b.pt, and returns its rows."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(publishing, "_draw", lambda *_: None)
    monkeypatch.setattr(publishing, "write_report", lambda *_: None)
    write_data("task.npz")
    torch.save(Linear().state_dict(), "a.pt")
    torch.save(Linear(tilt=0.7).state_dict(), "b.pt")
    numbers = count()

    def run(options, folder=None):
        folder = folder or f"run{next(numbers)}"
        main([*options.split(), f"hydra.run.dir={folder}"])
        return read_results(folder)

    return run


def same_outcomes(first, second):
    np.testing.assert_equal(*([load_outcomes(row.outcomes) for row in rows] for rows in (first, second)))


def test_the_default_suite_finds_the_closed_form_accuracy(attack, capsys):
    rows = attack(f"{OWN} data.eps.linf=0.01 data.eps.nuclear=0.05", "out")
    assert [(row.attack, row.norm, row.eps) for row in rows] == [
        ("fwnucl", "nuclear", 0.05),
        ("pgd", "linf", 0.01),
        ("fgsm", "linf", 0.01),
        ("auto", "nuclear", 0.05),
        ("auto", "linf", 0.01),
    ]
    assert all(row.n == 61 and row.trusted and row.mean_l2 is None for row in rows)
    assert {row.clean_accuracy for row in rows} == {(DISTANCES > 0).mean()}
    assert load_outcomes(rows[-1].outcomes)["robust"].tolist() == (DISTANCES > 0.01).tolist()
    assert "checkpoint=a.pt" in rows[0].command and f"torch {torch.__version__[:4]}" in rows[0].versions
    answer = next(line for line in capsys.readouterr().out.splitlines() if line.startswith("  linf 0.01 "))
    assert f" {100 * (DISTANCES > 0.01).mean():.1f} " in answer
    assert not Path("out/progress").exists()


def test_a_list_of_radii_with_full_strength_examples_and_their_pictures(attack, monkeypatch):
    monkeypatch.setattr(publishing, "_draw", DRAW)
    none, some = attack(f"{OWN} attack=fgsm attack.eps=[0,8/255] attack.early_stop=false", "out")
    assert (none.robust_accuracy, none.mean_l2) == (none.clean_accuracy, 0)
    assert (some.eps, some.mean_l2, some.mean_pixels) == pytest.approx((8 / 255, 8 * 8 / 255, 64), rel=1e-4)
    examples = load_examples(some.outcomes)
    assert np.array_equal(examples.clean, IMAGES[examples.position]) and (examples.prediction != examples.label).all()
    assert len([Image.open(path).load() for path in Path("out/examples").glob("*.png")]) == 2


def test_a_checkpoint_brings_its_data_and_radii_and_the_data_may_move(attack):
    config = {"name": "npz", "path": "task.npz", "eps": {"linf": "3/255"}}
    model, data = prepare({"source": "custom", "factory": "linear_task.Linear"}, config, "a.pt")
    save("own.ckpt", model, {"name": "madry", "seed": 4}, data.config, data.info)
    Path("task.npz").rename("moved.npz")
    (row,) = attack(f"{MODEL} checkpoint=own.ckpt attack=pgd data.path=moved.npz")
    assert (row.eps, row.defense, row.train_seed, row.data, row.n) == (3 / 255, "madry", 4, "npz", 61)


def test_a_folder_gives_each_training_runs_best_checkpoint_and_no_stray_file(tmp_path):
    wanted = ["2/checkpoints/best.ckpt", "3/checkpoints/last.ckpt", "10/checkpoints/best.ckpt", "own.PTH"]
    for name in (*wanted, "2/checkpoints/last.ckpt", "._own.pth", "2/wandb/model.ckpt", "notes.txt"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert expand(tmp_path) == [str(tmp_path / name) for name in wanted]
    assert len(expand(tmp_path / "2" / "checkpoints")) == 2


def test_a_sweep_tells_its_rows_apart_and_has_one_worst_case(attack, capsys):
    main(["-m", *OWN.split(), "attack=fwnucl", "attack.schedule=paper,harmonic", "hydra.sweep.dir=sweep"])
    capsys.readouterr()
    print_results(Path("sweep"))
    table = capsys.readouterr().out
    assert "schedule=paper" in table and "schedule=harmonic" in table and table.count("\n  nuclear ") == 1


def test_subsets(attack):
    def indices(options):
        return load_outcomes(attack(f"{OWN} attack=fgsm samples=20 {options}")[0].outcomes)["index"].tolist()

    assert indices("subset=first") == list(range(20))
    assert indices("") == indices("chunk=7") != indices("seed=1")
    correct = indices("subset=correct")
    assert len(correct) == 20 and (DISTANCES[correct] > 0).all() and not (DISTANCES[indices("")] > 0).all()


@pytest.mark.parametrize(("targets", "n"), [("random", 61), ("next", 61), ("2", 41)])
def test_targeted_runs_reach_their_targets(attack, targets, n):
    (row,) = attack(f"{OWN} attack=pgd attack.eps=0.2 targets={targets}")
    outcomes, examples = load_outcomes(row.outcomes), load_examples(row.outcomes)
    assert (row.n, row.success_rate, row.robust_accuracy) == (n, 1, 0) and targets in row.threat
    assert (outcomes["target"] != outcomes["label"]).all()
    assert np.array_equal(
        examples.prediction, outcomes["target"][np.searchsorted(outcomes["index"], examples.position)]
    )


def test_without_labels_the_predictions_stand_in(attack, capsys):
    Path("photos").mkdir()
    for number, image in enumerate(IMAGES):
        Image.fromarray((image[0] * 255).round().byte().numpy()).save(f"photos/{number}.png")
    (row,) = attack(f"{MODEL} data=folder data.path=photos attack=fgsm")
    assert (row.labels, row.clean_accuracy) == ("predicted", 1) and "no labels" in capsys.readouterr().out


def test_an_untrusted_figure_is_never_printed_plain(attack, capsys):
    (row,) = attack(f"{OWN} +model.args.blocked=true attack=pgd attack.eps=0.01")
    assert not row.trusted and "zero_gradients" in row.flags
    lines = [line for line in capsys.readouterr().out.splitlines() if "linf 0.01 " in line]
    assert len(lines) == 3 and all("?)" in line for line in lines)


def test_a_random_model_keeps_its_clean_accuracy_in_the_worst_case_at_a_negligible_radius(attack):
    members = "attack.members.auto_nuclear=null attack.members.auto_linf=null attack.members.fwnucl=null"
    rows = attack(f"{OWN} +model.args.noise=0.7 {members} data.eps.linf=1e-7", "out")
    with Path("out/worst_cases.csv").open() as file:
        (worst,) = csv.DictReader(file)
    assert worst["robust_accuracy"] == worst["clean_accuracy"] and all(row.random and row.draws > 1 for row in rows)


def test_a_model_near_chance_stops_the_run_unless_allowed(attack, capsys):
    write_data("task.npz", labels=(LABELS + 1) % 3)
    with pytest.raises(SystemExit):
        attack(f"{OWN} attack=fgsm")
    assert "class order" in capsys.readouterr().err
    assert attack(f"{OWN} attack=fgsm allow_chance=true")[0].clean_accuracy < 0.2


def test_transfer_scores_every_target_on_the_sources_examples(attack, monkeypatch):
    monkeypatch.setattr(publishing, "_draw", DRAW)
    rows = attack(f"{OWN} checkpoint=[a.pt,b.pt] transfer=true attack=fgsm attack.eps=0.01 chunk=25", "out")
    matrix = {(line.source, line.target): line for line in read_transfer("out")}
    images = IMAGES.clone().requires_grad_()
    torch.nn.functional.cross_entropy(Linear()(images), LABELS).backward()
    before, after = (Linear(tilt=0.7)(x).argmax(1) == LABELS for x in (IMAGES, IMAGES + 0.01 * images.grad.sign()))
    assert matrix["a.pt", "b.pt"].fooling_rate == pytest.approx((~after[before]).float().mean().item())
    assert [matrix[row.checkpoint, row.checkpoint].robust_accuracy for row in rows] == [r.robust_accuracy for r in rows]
    assert len(matrix) == 4 and Path("out/transfer.png").exists()


def test_saved_images_fool_the_model_and_lie_in_the_ball_when_read_back(attack):
    (row,) = attack(f"{OWN} attack=fwnucl attack.eps=0.15 save_images=true", "out")
    (index,) = Path("out/images").glob("*/index.csv")
    lines = list(csv.DictReader(index.read_text().splitlines()))
    saved, clean = (
        torch.tensor(np.stack([Image.open(index.parent / line[column]) for line in lines])) / 255.0
        for column in ("file", "clean_file")
    )
    assert torch.equal(clean, IMAGES[:, 0])
    assert torch.linalg.matrix_norm(saved.double() - clean, "nuc").max() <= 0.15 + 1e-6
    fooled = (Linear()(saved).argmax(1) != LABELS).numpy()
    assert fooled.tolist() == [line["success"] == "True" for line in lines]
    assert 0 < row.saved_success_rate == fooled[DISTANCES > 0].mean()


@pytest.mark.parametrize("noise", [0, 0.3])
def test_a_broken_run_resumes_from_its_last_chunk_with_equal_results(attack, monkeypatch, noise):
    options = f"{OWN} +model.args.noise={noise} attack=pgd attack.eps=[0.005,0.01] chunk=16"
    unbroken, original, attacked = attack(options), Evaluator._attack, []

    def breaks_once(self, cells, chunk, shared):
        attacked.append(int(chunk.indices[0]))
        if len(attacked) == 3:
            raise KeyboardInterrupt
        return original(self, cells, chunk, shared)

    monkeypatch.setattr(Evaluator, "_attack", breaks_once)
    with pytest.raises(SystemExit):
        attack(options, "out")
    with pytest.raises(SystemExit):  # other work may not take over the finished chunks
        attack(f"{options} attack.steps=2", "out")
    same_outcomes(attack(options, "out"), unbroken)
    attack(options, "out")
    assert attacked == [0, 16, 32, 32, 48]


def test_new_weights_at_the_same_path_never_replace_results(attack, capsys):
    rows = attack(f"{OWN} attack=fgsm", "out")
    Path("b.pt").replace("a.pt")
    with pytest.raises(SystemExit):
        attack(f"{OWN} attack=fgsm", "out")
    assert "different work" in capsys.readouterr().err and read_results("out") == rows


def test_two_processes_on_an_odd_number_of_images_agree_with_one(attack):
    options = f"{OWN} checkpoint=[a.pt,b.pt] attack=pgd attack.eps=0.01 trainer.accelerator=cpu"
    script = Path(__file__).parents[2] / "attack.py"
    environment = os.environ | {"PYTHONPATH": str(Path(linear_task.__file__).parent)}
    command = [sys.executable, script, *options.split(), "trainer.devices=2", "hydra.run.dir=two"]
    subprocess.run(command, env=environment, check=True, timeout=300)
    for one, two in zip(attack(options), read_results("two"), strict=True):
        assert (two.n, two.images, two.clean_accuracy) == (61, one.images, one.clean_accuracy)
        assert two.robust_accuracy == one.robust_accuracy


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("checkpoint=gone.pt", "gone.pt"),
        ("checkpoint=[a.pt,cut.pt]", "truncated"),
        ("checkpoint=empty", "no .ckpt"),
        ("attack.eps=-1", "eps=-1"),
        ("attack.eps=[0.1,nan]", "eps=nan"),
        ("attack.eps=[]", "empty"),
        ("attack.norm=l1", "attack.eps"),
        ("attack.steps=0", "steps=0"),
        ("attack.seed=x", "seed=x"),
        ("attack.early_stop=no", "early_stop=no"),
        ("+attack.step=3", "step"),
        ("threats=linf", "map norms"),
        ("threats={l7:1}", "l7"),
        ("threats={linf:x}", "eps=x"),
        ("names=[a,b]", "2 names"),
        ("samples=0", "samples=0"),
        ("subset=best", "subset=best"),
        ("targets=3", "targets=3"),
        ("targets=data", "target column"),
        ("transfer=true", "two models"),
        ("transfer=[b.pt] attack.early_stop=true", "full-strength"),
        ("data.path=bright.npz", "[0, 1]"),
        ("data.path=nan.npz", "NaN"),
        ("data.path=labels.npz", "class"),
    ],
)
def test_bad_input_gets_one_line_and_no_results(attack, capsys, options, cause):
    Path("cut.pt").write_bytes(Path("a.pt").read_bytes()[:300])
    Path("empty").mkdir()
    write_data("bright.npz", IMAGES * 8 - 4)
    write_data("nan.npz", IMAGES.index_fill(0, torch.tensor([60]), torch.nan))
    write_data("labels.npz", labels=LABELS * 4)
    with pytest.raises(SystemExit) as stop:
        attack(f"{OWN} attack=pgd {options}", "out")
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 1 and cause in line.replace("'", "") and not Path("out/results.csv").exists()


def test_threats_replace_the_default_suite_and_the_run_writes_its_page(attack, monkeypatch, capsys):
    monkeypatch.setattr(publishing, "write_report", WRITE_REPORT)
    rows = attack(f"{OWN} threats={{linf:[1/255,0.01],l2:null}} name=tilted samples=30", "out")
    assert [(row.algorithm, row.norm, row.eps) for row in rows] == [
        ("Auto", "linf", 1 / 255),
        ("Auto", "linf", 0.01),
        ("MinNorm", "l2", None),
    ]
    outcomes = load_outcomes(rows[1].outcomes)
    assert outcomes["robust"].tolist() == (DISTANCES[outcomes["index"]] > 0.01).tolist()
    assert "tilted" in Path("out/report.html").read_text() and "report.html" in capsys.readouterr().out
    with pytest.raises(SystemExit):  # A radius of null is work too, though the record counts null as absent.
        attack(f"{OWN} threats={{linf:[1/255,0.01]}} name=tilted samples=30", "out")
    assert "different work" in capsys.readouterr().err


def test_threats_are_swept_and_a_sweeps_models_are_named_by_their_paths(attack):
    options = f"{OWN} checkpoint=a.pt,b.pt names={{a.pt:plain,b.pt:tilted}} threats={{linf:0}},{{l2:0}}"
    main(["-m", *options.replace("checkpoint=a.pt ", "").split(), "hydra.sweep.dir=sweep"])
    found = {(row.name, row.norm) for row in read_results("sweep")}
    assert found == {(name, norm) for name in ("plain", "tilted") for norm in ("linf", "l2")}


def test_models_are_named_in_order(attack):
    rows = attack(f"{OWN} checkpoint=[a.pt,b.pt] names=[plain,7] attack=fgsm attack.eps=0")
    assert [(row.checkpoint, row.name) for row in rows] == [("a.pt", "plain"), ("b.pt", "7")]


def test_swapped_classes_get_a_warning_about_label_order(attack, capsys):
    write_data("task.npz", IMAGES[DISTANCES > 0], -LABELS[DISTANCES > 0] % 3)
    attack(f"{OWN} attack=fgsm attack.eps=0 allow_chance=true")
    assert "label order" in capsys.readouterr().out


def test_a_radius_for_the_whole_suite_points_to_threats(attack, capsys):
    with pytest.raises(SystemExit):
        attack(f"{OWN} attack.eps=0.1")
    (line,) = capsys.readouterr().err.splitlines()
    assert "threats=" in line


def test_help_opens_with_five_commands(capsys):
    with pytest.raises(SystemExit) as stop:
        main(["--help"])
    opening = capsys.readouterr().out.split("Usage:")[0]
    assert not stop.value.code and opening.count("  tracenorm-attack ") == 5 and "'threats={linf:4/255" in opening
