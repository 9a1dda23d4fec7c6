"""Launchers, slots and failures, on a toy job."""

import json
import os
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
import torch
from omegaconf import OmegaConf
from toy_job import fails, main, start, until

from tracenorm.cli.jobs import devices


def seen(top):
    return {path.parent.name: json.loads(path.read_text()) for path in top.glob("*/seen.json")}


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
    monkeypatch.setattr(devices.shutil, "which", lambda _: "nvidia-smi")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    monkeypatch.setattr(torch.cuda, "set_device", lambda _: None)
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
