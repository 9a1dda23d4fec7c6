"""Errors, signals and the guard on earlier work, on a toy job."""

import io
import json
import signal
import subprocess
import sys

import pytest
import torch
from toy_job import fails, main, start, until

from tracenorm.cli.jobs.record import occupy
from tracenorm.cli.loggers.curves import Curves, read_curves


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".log"}


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["act=refuse"], "The input is bad; mend it."),
        (["act=fill"], "disk is full"),
        (["cel=1"], "'cel': there is no such option"),
        (["-m", "cel=1,2"], "'cel': there is no such option"),
        (["-m", "cell=a=b"], "quote"),
        (["logger=wand"], "csv wandb"),
        (["cell=1,2"], "--multirun"),
        (["cell=epoch=1.ckpt"], "quote"),
        (["cell=${nothing}"], "nothing"),
        (["threads=0"], "threads=0"),
        (["jobs_per_gpu=half"], "jobs_per_gpu=half"),
        (["act=terminate", "+trainer.max_epoch=1"], "max_epoch"),
        (["+trainer.strategy=ddp_spawn"], "ddp_spawn"),
        (["logger=wandb", "logger.mode=of"], "logger.mode=of"),
        (["-m", "cell=1,2", "trainer.devices=2"], "trainer.devices=2 cannot work in a sweep"),
        (["-m", "hydra/launcher=submitit_local"], "submitit_local"),
        (["-m", "cell=interval(0,1)"], "no list of values"),
        (
            [
                "-m",
                "hydra/launcher=submitit_slurm",
                "hydra.launcher.tasks_per_node=2",
                "hydra.launcher.gpus_per_task=1",
            ],
            "gpus_per_node",
        ),
    ],
)
def test_bad_input_gets_one_line(arguments, words, tmp_path, capsys):
    assert fails([*arguments, f"hydra.run.dir={tmp_path}", f"hydra.sweep.dir={tmp_path}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert words in line


def test_an_output_folder_that_cannot_be_made_gets_one_line(tmp_path, capsys):
    (tmp_path / "file").touch()
    assert fails([f"hydra.run.dir={tmp_path}/file/run"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "file/run" in line


@pytest.mark.parametrize(("act", "full_error"), [("bug", "0"), ("refuse", "1")])
def test_tracebacks_are_for_faults_or_on_request(act, full_error, tmp_path, capsys, monkeypatch):
    monkeypatch.setenv("HYDRA_FULL_ERROR", full_error)
    assert fails([f"act={act}", f"hydra.run.dir={tmp_path}"]) == 1
    assert "Traceback" in capsys.readouterr().err


def test_sigterm_inside_lightning_exits_with_143(tmp_path):
    before = signal.getsignal(signal.SIGTERM)
    assert fails(["act=terminate", f"hydra.run.dir={tmp_path}"]) == 143
    assert json.loads((tmp_path / "job.json").read_text())["products"] is None
    assert signal.getsignal(signal.SIGTERM) is before


@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_ctrl_c_inside_lightning_exits_with_130(mode, tmp_path, capsys):
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        assert fails([*mode, "act=interrupt", f"hydra.run.dir={tmp_path}", f"hydra.sweep.dir={tmp_path}"]) == 130
    finally:
        signal.signal(signal.SIGINT, before)
    assert capsys.readouterr().err.count("Ctrl-C") == 1


def test_an_accent_does_not_crash_an_ascii_terminal(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True))
    main(["-m", f"hydra.sweep.dir='{tmp_path}/écureuil'"])
    assert rb"\xe9cureuil" in sys.stdout.buffer.getvalue()


def test_a_file_name_that_the_locale_cannot_decode_is_logged(tmp_path):
    main(["act=warn", f"hydra.run.dir={tmp_path}"])
    assert (tmp_path / "toy_job.log").read_text().endswith("\\udce9cureuil\n")


def test_finished_work_is_skipped_wherever_it_ran_but_not_once_its_files_are_gone(tmp_path):
    main([f"hydra.run.dir={tmp_path}"])
    before = snapshot(tmp_path)
    main([f"hydra.run.dir={tmp_path}", "threads=1", "trainer.accelerator=cpu", "cell=0"])
    assert snapshot(tmp_path) == before
    (tmp_path / "seen.json").unlink()
    (tmp_path / ".left.partial").touch()
    main([f"hydra.run.dir={tmp_path}"])
    assert snapshot(tmp_path).keys() == before.keys()


@pytest.mark.parametrize(
    ("arguments", "weights", "words"),
    [(["cell=1"], "a", "cell was 0, is 1"), ([], "b", "weights was a, is b"), (["-m"], "a", "other work")],
)
def test_different_work_changes_nothing(arguments, weights, words, tmp_path, capsys, monkeypatch):
    folders = [f"hydra.run.dir={tmp_path}", f"hydra.sweep.dir={tmp_path}"]
    main(folders)
    before = snapshot(tmp_path)
    monkeypatch.setenv("TOY_WEIGHTS", weights)
    assert fails([*arguments, *folders]) == 1
    assert words in capsys.readouterr().err
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize("mode", [[], ["-m"]])
def test_results_of_unknown_origin_are_kept(mode, tmp_path):
    (tmp_path / "results.csv").write_text("mine")
    assert fails([*mode, f"hydra.run.dir={tmp_path}", f"hydra.sweep.dir={tmp_path}"]) == 1
    assert (tmp_path / "results.csv").read_text() == "mine"


def test_a_folder_whose_work_left_nothing_is_free_for_the_corrected_command(tmp_path):
    assert fails(["act=fill", f"hydra.run.dir={tmp_path}"]) == 1
    main([f"hydra.run.dir={tmp_path}"])
    assert "act: work" in (tmp_path / ".hydra" / "config.yaml").read_text()


def test_two_runs_never_share_a_folder(tmp_path, capsys):
    with occupy(tmp_path):
        assert fails([f"hydra.run.dir={tmp_path}"]) == 1
    assert "Another run" in capsys.readouterr().err


def test_a_killed_run_frees_its_folder(tmp_path):
    arguments = ["act=wait", f"hydra.run.dir={tmp_path}"]
    with start(arguments) as process:
        until((tmp_path / "pid.log").exists)
        process.kill()
    (tmp_path / "go.log").touch()
    main(arguments)
    assert (tmp_path / "seen.json").exists()


def test_a_run_writes_only_into_its_own_new_folder_and_restores_the_threads(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    before = torch.get_num_threads()
    main([f"threads={before + 1}"])
    main([f"threads={before + 1}"])
    runs = list(tmp_path.glob("outputs/*/*"))
    assert [json.loads((run / "seen.json").read_text())["threads"] for run in runs] == [before + 1] * 2
    assert all(any(path.is_relative_to(run) for run in runs) for path in snapshot(tmp_path))
    assert torch.get_num_threads() == before


def test_resumed_curves_hold_each_point_once(tmp_path):
    points = [(0, {"loss": 3}), (1, {"accuracy": 0.5}), (2, {"loss": 2}), (3, {"loss": 1}), (3, {"accuracy": 0.7})]
    for attempt in (points[:4], points[2:]):
        logger = Curves(tmp_path, lambda _: None)
        for step, metrics in attempt:
            logger.log_metrics(metrics, step)
        with (tmp_path / "metrics.csv").open("a") as file:
            file.write("4,0.")  # torn by a full disk
    assert read_curves(tmp_path) == [{"step": step, **metrics} for step, metrics in points]


@pytest.mark.parametrize("program", ["train", "attack"])
def test_help_settings_and_typos_import_nothing_heavy(program, tmp_path):
    sweep = ["-m", "hydra/launcher=joblib", "trainer.accelerator=cpu", "sead=1,2"]  # else torch counts the GPUs
    script = f"""
import sys
from tracenorm.cli.{program} import main
for argv in (["--help"], ["--cfg", "job"], ["sead=1"], {sweep}):
    try:
        main(argv)
    except SystemExit as stop:
        print("status", stop.code)
print(sorted(set(sys.modules) & {{"torch", "pytorch_lightning", "wandb", "pandas", "matplotlib"}}))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=tmp_path)
    assert done.stdout.splitlines()[-3:] == ["status 1", "status 1", "[]"]
    assert f"Usage: tracenorm-{program}" in done.stdout
    assert len(done.stderr.splitlines()) == 2
