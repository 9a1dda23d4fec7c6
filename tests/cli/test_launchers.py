"""The real programs under each launcher, and under kills. Run the slow ones with scripts/slurm.sh pytest -m slow."""

import os
import random
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import pytest
import torch
from sweep_inputs import ROOT, figures, training
from toy_job import start, until

from tracenorm.cli import attack, train
from tracenorm.cli.jobs.record import Record
from tracenorm.cli.loggers.curves import read_curves
from tracenorm.results import load_outcomes, read_results

SLURM = ["hydra/launcher=submitit_slurm", "hydra.launcher.cpus_per_task=1"]
needs_slurm = pytest.mark.skipif("SLURM_CONF" not in os.environ, reason="run under scripts/slurm.sh")


@pytest.fixture(scope="module")
def checkpoints(tmp_path_factory):
    top = tmp_path_factory.mktemp("trained")
    arguments = [*training(top), "defense=standard,menet", "trainer.max_epochs=2"]
    train.main(["-m", *arguments, f"hydra.sweep.dir={top / 'sweep'}"])
    return top / "sweep"


@pytest.fixture(scope="module")
def grid(checkpoints):
    """Six cells, half of them on a random defence."""
    models = f"checkpoint={checkpoints / '0'},{checkpoints / '1'}"
    return ["-m", models, "attack=fwnucl,pgd,fgsm", "attack.draws=2", "samples=9", "threads=1"]


@pytest.fixture(scope="module")
def in_sequence(grid, tmp_path_factory):
    top = tmp_path_factory.mktemp("sequence")
    attack.main([*grid, f"hydra.sweep.dir={top}"])
    return top


def succeeds(program, arguments):
    with start(arguments, ROOT / f"{program}.py") as process:
        return process.wait() == 0


def weights(folder, name="last"):
    return torch.load(folder / "checkpoints" / f"{name}.ckpt", weights_only=True)["state_dict"]


def test_a_training_sweep_feeds_an_attack_sweep_that_merges_what_succeeded(checkpoints, tmp_path, capsys):
    arguments = [f"checkpoint={checkpoints},{tmp_path / 'absent.ckpt'}", "attack=pgd,fwnucl", "attack.steps=2"]
    arguments.append("samples=6")
    with pytest.raises(SystemExit) as stop:
        attack.main(["-m", *arguments, f"hydra.sweep.dir={tmp_path}"])
    assert stop.value.code == 1
    assert "2 of 4 jobs failed" in capsys.readouterr().err
    assert [(row.attack, row.defense, row.eps) for row in read_results(tmp_path)] == [
        (name, defense, eps) for name, eps in (("pgd", 8 / 255), ("fwnucl", 1.0)) for defense in ("standard", "menet")
    ]
    assert {row.steps for row in read_results(tmp_path)} == {2}
    assert "fwnucl" in (tmp_path / "report.html").read_text()


def test_a_refused_cell_has_no_row_until_it_succeeds_again(checkpoints, tmp_path):
    def sweep(*names):
        paths = ",".join(str(tmp_path / name) for name in names)
        with suppress(SystemExit):
            attack.main(["-m", f"checkpoint={paths}", "attack=fgsm", "samples=2", f"hydra.sweep.dir={top}"])
        return [Path(row.checkpoint).name for row in read_results(top)]

    top = tmp_path / "sweep"
    standard, menet = (checkpoints / cell / "checkpoints/last.ckpt" for cell in "01")
    for name in "ab":
        shutil.copy(standard, tmp_path / name)
    assert sweep("a", "b") == ["a", "b"]
    shutil.copy(menet, tmp_path / "b")
    assert sweep("b") == ["a"]
    (tmp_path / "a").unlink()
    assert sweep("a") == []
    assert not (top / "report.html").exists()
    shutil.copy(standard, tmp_path / "b")
    assert sweep("b") == ["b"]


def test_joblib_gives_the_outcomes_of_a_sequence(grid, in_sequence, tmp_path):
    assert succeeds(
        "attack", [*grid, "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", f"hydra.sweep.dir={tmp_path}"]
    )
    assert len(figures(tmp_path)) == 6
    assert figures(tmp_path) == figures(in_sequence)


@pytest.mark.slow
@needs_slurm
def test_slurm_gives_the_outcomes_of_a_sequence(grid, in_sequence, tmp_path):
    assert succeeds("attack", [*grid, *SLURM, f"hydra.sweep.dir={tmp_path}"])
    assert figures(tmp_path) == figures(in_sequence)


@pytest.mark.slow
@needs_slurm
def test_a_preempted_job_is_requeued_and_ends_as_an_unbroken_one(tmp_path):
    arguments = [*training(tmp_path, 1500), "trainer.max_epochs=8", "threads=1"]
    train.main([*arguments, f"hydra.run.dir={tmp_path / 'whole'}"])
    cell = tmp_path / "sweep" / "0"
    with start(["-m", *SLURM, *arguments, f"hydra.sweep.dir={cell.parent}"], ROOT / "train.py") as process:
        until((cell / "checkpoints" / "last.ckpt").exists)
        (log,) = cell.parent.glob(".submitit/*/*_log.out")
        for name in ("TERM", "USR2"):
            subprocess.run(["scancel", f"--signal={name}", log.parent.name], check=True)
        assert process.wait() == 0
    assert "Requeued job" in log.read_text()
    torch.testing.assert_close(weights(cell), weights(tmp_path / "whole"), rtol=0, atol=0)


@pytest.mark.slow
@needs_slurm
def test_slurm_starts_the_ranks_of_a_sweeps_job(checkpoints, tmp_path):
    arguments = [f"checkpoint={checkpoints / '0'}", "attack=fgsm", "threads=1", "trainer.accelerator=cpu"]
    attack.main([*arguments, f"hydra.run.dir={tmp_path / 'one'}"])
    ranks = ["hydra.launcher.tasks_per_node=2", "trainer.devices=2"]
    assert succeeds("attack", ["-m", *SLURM, *ranks, *arguments, f"hydra.sweep.dir={tmp_path / 'two'}"])
    (one,), (two,) = read_results(tmp_path / "one"), read_results(tmp_path / "two")
    assert (two.n, two.clean_accuracy, two.robust_accuracy) == (31, one.clean_accuracy, one.robust_accuracy)


def assert_no_corrupt_file(top):
    for path in top.rglob("*"):
        if path.suffix == ".ckpt":
            torch.load(path, weights_only=True)
        elif path.name == "job.json":
            Record.read(path.parent)
        elif path.name == "metrics.csv":
            read_curves(path.parent)
        elif path.name == "results.csv":
            figures(path.parent)
        elif path.suffix == ".npz" and path.parent.name == "outcomes":
            load_outcomes(path)


def kill_repeatedly(program, arguments, top, kills, chance):
    """Kill the command alone, not its children, at a random moment after it has written something new."""

    def written():
        return {name for _, _, names in os.walk(top) for name in names if name.endswith(".partial")}

    for kill in range(kills):
        with start(arguments, ROOT / f"{program}.py") as process:
            if kill:  # the first one lands in the imports
                before = written()
                until(lambda before=before: written() - before or process.poll() is not None)
            time.sleep(chance.uniform(0, 2.5))
            assert process.poll() is None, "the work is too short for this many kills"
            process.send_signal((signal.SIGKILL, signal.SIGTERM)[kill % 2])
            assert process.wait() != 0
            assert_no_corrupt_file(top)
    assert succeeds(program, arguments)


@pytest.mark.slow
def test_training_survives_ten_kills(tmp_path):
    arguments = [*training(tmp_path, 600), "defense=madry", "trainer.max_epochs=16", "threads=1"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train.main([*arguments, f"hydra.run.dir={whole}"])
    kill_repeatedly("train", [*arguments, f"hydra.run.dir={broken}"], broken, 10, random.Random(0))
    for name in ("last", "best"):
        torch.testing.assert_close(weights(broken, name), weights(whole, name), rtol=0, atol=0)
    assert [point["step"] for point in read_curves(broken)] == [point["step"] for point in read_curves(whole)]


@pytest.mark.slow
@pytest.mark.parametrize("launcher", ["basic", "joblib"])
def test_a_sweep_survives_five_kills(launcher, grid, tmp_path):
    arguments = [*grid, "seed=0,1", "samples=31", "chunk=4", f"hydra/launcher={launcher}"]
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    assert succeeds("attack", [*arguments, f"hydra.sweep.dir={whole}"])
    kill_repeatedly("attack", [*arguments, f"hydra.sweep.dir={broken}"], broken, 5, random.Random(launcher))
    assert len(figures(broken)) == 12
    assert figures(broken) == figures(whole)
