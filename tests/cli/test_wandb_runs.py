"""The two programs under logger=wandb, read back from W&B's offline files."""

import json
import struct
import sys
from types import SimpleNamespace

import pytest
import wandb
from sweep_inputs import training
from toy_job import fails
from toy_job import main as toy
from wandb.proto.wandb_internal_pb2 import Record

from tracenorm.cli import attack, dashboard, train
from tracenorm.cli.loggers.curves import read_curves
from tracenorm.results import read_results

WANDB = ["logger=wandb", "logger.mode=offline"]


@pytest.fixture(autouse=True, scope="module")
def home(tmp_path_factory):
    """A home folder with no W&B account."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tmp_path_factory.mktemp("home")
        patch.setenv("HOME", str(folder))
        for name in ("WANDB_API_KEY", "WANDB_MODE", "WANDB_IDENTITY_TOKEN_FILE", "NETRC"):
            patch.delenv(name, raising=False)
        yield folder


def records(path):
    """The file is a LevelDB log: 32 KiB blocks of fragments, each after a checksum, a length and a type."""
    data, at, pending = path.read_bytes(), 7, b""
    while at + 7 <= len(data):
        if -at % 32768 in range(1, 7):
            at += -at % 32768
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        pending += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):
            yield Record.FromString(pending)
            pending = b""


def read_runs(folder):
    def values(items):
        return {".".join(item.nested_key) or item.key: json.loads(item.value_json) for item in items}

    for path in sorted(folder.glob("wandb/offline-run-*/*.wandb")):
        found = list(records(path))
        run = next(record.run for record in found if record.HasField("run"))
        yield SimpleNamespace(
            about=run,
            config=values(run.config.update),
            history=[values(record.history.item) for record in found if record.HasField("history")],
            artifacts=[record.artifact for record in found if record.HasField("artifact")],
            status=[record.exit.exit_code for record in found if record.HasField("exit")],
            files=path.parent / "files",
        )


@pytest.fixture(scope="module")
def swept(tmp_path_factory, home):
    top = tmp_path_factory.mktemp("swept")
    arguments = [*training(top), "defense=madry", "trainer.max_epochs=2", "seed=0,1", "logger.log_model=true"]
    train.main(["-m", *WANDB, *arguments, f"hydra.sweep.dir={top / 'train'}"])
    arguments = [f"checkpoint={top / 'train' / '0'}", "attack=fwnucl,pgd,fgm", "attack.eps=[0.1,0.05]"]
    attack.main(["-m", *WANDB, *arguments, f"hydra.sweep.dir={top / 'attack'}"])
    return {
        program: {cell: list(read_runs(cell)) for cell in sorted(top.glob(f"{program}/[0-9]"))}
        for program in ("train", "attack")
    }


def test_each_job_has_its_own_finished_run_in_its_sweeps_group(swept, home):
    runs = {program: [run for (run,) in cells.values()] for program, cells in swept.items()}
    everything = runs["train"] + runs["attack"]
    assert len({run.about.run_id for run in everything}) == 5
    assert all(run.status == [0] for run in everything)
    assert len({run.about.run_group for run in everything}) == 2
    for program, members in runs.items():
        assert len({run.about.run_group for run in members}) == 1
        assert {run.about.job_type for run in members} == {program}
    assert wandb.run is None
    assert not list(home.rglob("*wandb*/*"))


def test_a_training_run_holds_its_config_curves_and_checkpoints(swept):
    for seed, (folder, (run,)) in enumerate(swept["train"].items()):
        assert run.config["seed"] == seed
        assert "${" not in json.dumps(run.config)
        losses = [point["train/loss"] for point in run.history if "train/loss" in point]
        assert losses == [point["train/loss"] for point in read_curves(folder) if "train/loss" in point]
        assert len(losses) == 2
        (artifact,) = run.artifacts
        assert sorted(entry.path for entry in artifact.manifest.contents) == ["best.ckpt", "last.ckpt"]


def test_an_attack_run_holds_its_own_table_chart_and_images(swept):
    for name, (folder, (run,)) in zip(("fwnucl", "pgd", "fgm"), swept["attack"].items(), strict=True):
        logged, rows = run.history[-1], read_results(folder)
        assert run.config["attack"]["name"] == name
        table = json.loads((run.files / logged["results.path"]).read_text())
        sent = [dict(zip(table["columns"], line, strict=True)) for line in table["data"]]
        assert [(line["attack"], line["eps"], line["robust_accuracy"]) for line in sent] == [
            (name, row.eps, row.robust_accuracy) for row in rows
        ]
        summary = json.loads((run.files / logged["summary.path"]).read_text())
        assert [line[summary["columns"].index("worst_case")] for line in summary["data"]] == [
            row.robust_accuracy for row in sorted(rows, key=lambda row: row.eps)
        ]
        assert "worst-case accuracy" in (run.files / logged["answer.path"]).read_text(encoding="utf-8")
        chart = json.loads((run.files / logged[f"radius/{rows[0].norm}_table.path"]).read_text())
        assert [(x, y) for x, _, y in chart["data"]] == [
            (0, rows[0].clean_accuracy),
            *sorted((row.eps, row.robust_accuracy) for row in rows),
        ]
        assert [(run.files / file).read_bytes()[1:4] for file in logged["examples.filenames"]] == [b"PNG"] * 2
        assert not any("train/loss" in point for point in run.history)


def test_every_key_of_the_dashboard_is_logged(swept):
    runs = [run for cells in swept.values() for (run,) in cells.values()]
    logged = {key.split(".")[0] for run in runs for point in run.history for key in point}
    keys = {
        "LinePlot": lambda panel: [panel.x, *panel.y],
        "BarPlot": lambda panel: panel.metrics,
        "MediaBrowser": lambda panel: panel.media_keys,
        "WeavePanelSummaryTable": lambda panel: [panel.table_name],
        "CustomChart": lambda panel: [panel.query["summaryTable"]["tableKey"]],
    }
    view = dashboard.workspace("team", "project")
    used = {key for section in view.sections for panel in section.panels for key in keys[type(panel).__name__](panel)}
    assert len(used) == 13
    assert used <= logged
    assert "radius/nuclear_table" in view._to_model().model_dump_json()  # as it would be sent


def test_the_dashboard_asks_for_an_account(capsys):
    with pytest.raises(SystemExit):
        dashboard.main(["team"])
    assert "wandb login" in capsys.readouterr().err
    wandb.teardown()


def test_without_an_account_a_stopped_job_continues_its_run_offline(tmp_path, capsys, monkeypatch):
    init = wandb.init

    def offline_only(**arguments):
        assert arguments["mode"] == "offline"
        assert arguments["resume"] == "allow"
        return init(**arguments)

    monkeypatch.setattr(wandb, "init", offline_only)
    for _ in range(2):
        assert fails(["logger=wandb", "act=terminate", f"hydra.run.dir={tmp_path}"]) == 143
    first, second = read_runs(tmp_path)
    assert first.about.run_id == second.about.run_id
    assert first.status == [1]
    assert "wandb sync" in capsys.readouterr().out


def test_a_wandb_failure_costs_no_result_and_is_made_up_for(tmp_path, monkeypatch, capsys):
    arguments = [*WANDB, f"hydra.run.dir={tmp_path}"]
    with monkeypatch.context() as patch:
        patch.setattr(wandb, "init", lambda **_: 1 / 0)
        toy(arguments)
    assert "W&B failed" in capsys.readouterr().out
    result = (tmp_path / "seen.json").read_text()
    toy(arguments)
    toy(arguments)
    assert len(list(read_runs(tmp_path))) == 1
    assert (tmp_path / "seen.json").read_text() == result


def test_the_default_logger_never_touches_wandb(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "tracenorm.cli.loggers.tracking", None)
    assert fails(["act=terminate", f"hydra.run.dir={tmp_path}"]) == 143
    assert not (tmp_path / "wandb").exists()
