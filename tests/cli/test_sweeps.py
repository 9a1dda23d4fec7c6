"""Launchers, slots and failures, on a toy job."""

import io
import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from datetime import timedelta
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from toy_job import fails, main, start, until

from tracenorm.cli.jobs import devices, progress, trainers
from tracenorm.cli.jobs.cells import Cell
from tracenorm.errors import InputError


def seen(top):
    return {path.parent.name: json.loads(path.read_text()) for path in top.glob("*/seen.json")}


def pretend(monkeypatch, cuda=0, mps=False):
    """A machine with these GPUs, all of which start."""
    monkeypatch.setattr(torch.cuda, "device_count", lambda: cuda)
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
    monkeypatch.setattr(devices, "_started", lambda device: device)


def device_for(tmp_path, **trainer):
    cfg = OmegaConf.create({"threads": None, "jobs_per_gpu": 1, "trainer": trainer})
    with devices.share(cfg, 1, tmp_path) as device:
        return str(device)


def is_running(pid):
    stat = Path(f"/proc/{pid}/stat")
    return stat.exists() and stat.read_text().split(") ")[1][0] != "Z"


def test_a_failed_job_stops_no_other_and_is_listed(tmp_path, capsys):
    assert fails(["-m", "act=bug,refuse,work", f"hydra.sweep.dir={tmp_path}"]) == 1
    assert list(seen(tmp_path)) == ["2"]
    assert capsys.readouterr().err.splitlines()[-3:] == [
        "2 of 3 jobs failed:",
        "  #0 act=bug: ZeroDivisionError: a fault in the code",
        "  #1 act=refuse: The input is bad; mend it.",
    ]


def test_sigterm_ends_a_sweep_with_143(tmp_path):
    assert fails(["-m", "act=terminate,work", f"hydra.sweep.dir={tmp_path}"]) == 143
    assert not seen(tmp_path)


def test_a_grid_can_grow_shrink_and_change_order_but_not_replace_a_cell(tmp_path, capsys):
    top = f"hydra.sweep.dir={tmp_path}"
    main(["-m", "cell=10,20", top])
    first = seen(tmp_path)
    main(["-m", "cell=5,20,10", "threads=1", top])
    grown = seen(tmp_path)
    assert grown == first | {"2": grown["2"]}
    main(["-m", "cell=20", top])
    assert fails(["-m", "cell=20,30", top]) == 1
    assert "cell was 10, is 30" in capsys.readouterr().err
    assert seen(tmp_path) == grown


@pytest.mark.skipif(sys.platform != "linux" or devices.cores() < 2, reason="needs Linux and two cores")
def test_joblib_shares_the_cores_outlives_a_crash_and_leaves_no_orphan(tmp_path):
    arguments = ["-m", "hydra/launcher=joblib", "hydra.launcher.n_jobs=2", "trainer.accelerator=cpu"]
    with start([*arguments, "act=wait,crash,work", "cell=0,1", f"hydra.sweep.dir={tmp_path}"]) as process:
        until(lambda: len(list(tmp_path.glob("*/pid.log"))) == 2)
        (tmp_path / "1" / "go.log").touch()
        until((tmp_path / ".sweep" / "5.outcome").exists)  # job 0 still waits, so the other worker ran five jobs
        process.kill()
        until(lambda: not is_running((tmp_path / "0" / "pid.log").read_text()))
    jobs = seen(tmp_path)
    assert sorted(jobs) == ["1", "4", "5"]
    assert all(2 * job["threads"] <= devices.cores() for job in jobs.values())
    assert "status -9" in (tmp_path / ".sweep" / "2.outcome").read_text()


def test_a_slot_goes_to_one_process_at_a_time_whichever_ends_first(tmp_path):
    script = """
import pathlib, sys
from tracenorm.cli.jobs.devices import hold_slot
with hold_slot(pathlib.Path(sys.argv[1]), 2) as slot:
    print(slot, flush=True)
    sys.stdin.read()
"""
    with ExitStack() as stack:

        def contender():
            command = [sys.executable, "-c", script, tmp_path]
            process = stack.enter_context(subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
            stack.callback(process.kill)
            return process

        holders = []
        for slot in range(2):
            holders.append(contender())
            assert int(holders[slot].stdout.readline()) == slot
        third = contender()
        os.kill(holders[1].pid, signal.SIGKILL)
        assert int(third.stdout.readline()) == 1  # its number modulo 2 would give the slot that is still held


def test_slots_fill_every_gpu_before_they_share_one(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", "")  # no nvidia-smi, as with AMD's cards
    pretend(monkeypatch, cuda=2)
    cfg = OmegaConf.create({"threads": None, "jobs_per_gpu": 2, "trainer": {"accelerator": "auto", "devices": 1}})
    with ExitStack() as stack:
        taken = [str(stack.enter_context(devices.share(cfg, 4, tmp_path))) for _ in range(devices.slots(cfg))]
    assert taken == ["cuda:0", "cuda:1", "cuda:0", "cuda:1"]


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_joblib_runs_one_job_on_each_gpu_slot(tmp_path):
    count = torch.cuda.device_count()
    arguments = ["-m", "hydra/launcher=joblib", "jobs_per_gpu=2", "act=wait", f"cell=range({2 * count})"]
    with start([*arguments, f"hydra.sweep.dir={tmp_path}"]) as process:
        until(lambda: len(list(tmp_path.glob("*/pid.log"))) == 2 * count)
        for waiting in tmp_path.glob("*/pid.log"):
            waiting.with_name("go.log").touch()
        assert process.wait() == 0
    assert sorted(job["device"] for job in seen(tmp_path).values()) == sorted(2 * [f"cuda:{i}" for i in range(count)])


@pytest.mark.parametrize(
    ("cuda", "trainer", "expected"),
    [
        (0, {}, "mps:0"),
        (0, {"accelerator": "mps"}, "mps:0"),
        (0, {"accelerator": "gpu"}, "mps:0"),
        (0, {"accelerator": "cpu"}, "cpu"),
        (0, {"devices": 2}, "cpu"),
        (1, {}, "cuda:0"),
    ],
)
def test_apples_device_is_picked_for_one_rank(cuda, trainer, expected, tmp_path, monkeypatch):
    pretend(monkeypatch, cuda, mps=True)
    assert device_for(tmp_path, **trainer) == expected


def test_a_gpu_that_does_not_start_gets_one_line(tmp_path, monkeypatch, capsys):
    def too_old(_):
        raise RuntimeError("The NVIDIA driver on your system is too old.\nPlease update it.")

    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", too_old)
    assert fails([f"hydra.run.dir={tmp_path}"]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert "too old" in line
    assert "trainer.accelerator=cpu" in line


@pytest.mark.parametrize("task", ["0", "1"])
def test_tasks_that_each_see_one_gpu_are_pointed_to_gpus_per_node(task, tmp_path, monkeypatch):
    for name, value in {"NTASKS": "2", "NTASKS_PER_NODE": "2", "LOCALID": task, "JOB_NAME": "job"}.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    pretend(monkeypatch, cuda=1)
    with pytest.raises(InputError, match="gpus-per-node"):
        device_for(tmp_path, devices=2)
    pretend(monkeypatch, cuda=2)
    assert device_for(tmp_path, devices=2) == f"cuda:{task}"


def test_the_shell_of_salloc_is_no_rank_but_its_steps_are(monkeypatch):
    def build():
        return trainers.build_trainer(OmegaConf.create(), torch.device("cpu"), logger=False)

    monkeypatch.setenv("SLURM_NTASKS", "4")
    monkeypatch.setenv("SLURM_JOB_NAME", "interactive")
    assert build().world_size == 1
    monkeypatch.setenv("SLURM_STEP_NUM_TASKS", "4")
    with pytest.raises(InputError, match="ntasks-per-node"):
        build()


@pytest.mark.parametrize("strategy", ["auto", "ddp_find_unused_parameters_true"])
def test_a_rank_waits_days_for_a_slower_one(strategy):
    settings = OmegaConf.create({"devices": 2, "strategy": strategy})
    ddp = trainers.build_trainer(settings, torch.device("cpu"), logger=False).strategy
    assert ddp._timeout > timedelta(days=1)
    assert ddp._ddp_kwargs["find_unused_parameters"] == (strategy != "auto")


def test_the_plan_numbers_the_cells_as_hydra_does(tmp_path, capsys):
    arguments = ["cell=range(2)", "+words='a b',[c]", "+same=1", "act=choice(refuse)", "~trainer.devices"]
    assert fails(["-m", *arguments, f"hydra.sweep.dir={tmp_path}"]) == 1
    listed = [line.split(":")[0].split(" ", 3)[3] for line in capsys.readouterr().err.splitlines()[-4:]]
    capsys.readouterr()
    main(["-m", *arguments, "act=work", f"hydra.sweep.dir={tmp_path}"])
    ran = [" ".join(json.loads((tmp_path / f"{n}/job.json").read_text())["overrides"]) for n in range(4)]
    assert [line.replace("refuse", "work") for line in listed] == ran


def test_a_sweep_prints_no_list_of_jobs(tmp_path, capsys):
    main(["-m", "cell=1,2", f"hydra.sweep.dir={tmp_path}"])
    assert capsys.readouterr().out.splitlines() == [f"All 2 jobs finished: {tmp_path}"]


@pytest.mark.parametrize(
    ("share", "seconds", "words"),
    [(0, 5, ""), (0.25, 10, ", about 30 s left"), (0.5, 600, ", about 10 min left"), (0.1, 3600, ", about 9 h left")],
)
def test_the_time_left_follows_from_the_share_done(share, seconds, words):
    assert progress.status(1, 4, share, seconds) == f"1 of 4 jobs done{words}"


@pytest.mark.parametrize("terminal", [False, True])
def test_the_display_follows_jobs_in_other_processes(terminal, tmp_path, monkeypatch):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stdout", screen)
    monkeypatch.setenv("TERM", "xterm")
    earlier, running = (Cell(tmp_path, number, tmp_path / str(number)) for number in range(2))
    earlier.conclude("")
    running.report_progress(0.5)
    with progress.showing_progress([earlier, running], [running]):
        until(lambda: "left" in screen.getvalue())
    assert "1 of 2 jobs done, about" in screen.getvalue()
    assert ("\r" in screen.getvalue()) == terminal
