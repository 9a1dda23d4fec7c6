import csv
import errno
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import tracenorm
from tracenorm.cli.train import main
from tracenorm.models.checkpoint import read_header
from tracenorm.training import AtomicCheckpointIO, Checkpoints, module, validation

ROOT = Path(__file__).parents[2]
NETWORKS = """
import threading
from torch import nn

def small():
    layers = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout(0.1), nn.Flatten(), nn.Linear(144, 2)
    return nn.Sequential(*layers)

def locked():
    model = small()
    model[0].lock = threading.Lock()
    return model

class Viewing(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.head = nn.Conv2d(3, 4, 3), nn.Linear(144, 2)

    def forward(self, images):
        return self.head(self.conv(images).relu().view(-1, 144))
"""
COMMON = (
    "data=npz data.path=halves.npz data.batch_size=16 data.val_fraction=0.2 data.optimizer.lr=0.02 "
    "data.eps.linf=0.03 data.eps.nuclear=0.2 data.augment.shift=1 model=custom model.factory=train_networks.small "
    "trainer.max_epochs=3 trainer.accelerator=cpu trainer.enable_progress_bar=false"
)


@pytest.fixture(autouse=True)
def halves(tmp_path, monkeypatch):
    """Noisy pictures whose top or bottom half is brighter, and networks for them, in the working directory."""
    labels = np.arange(120) % 2
    bright = (np.arange(8)[:, None] < 4) == labels[:, None, None, None]
    images = (0.4 * bright + 0.6 * np.random.default_rng(0).random((120, 3, 8, 8))).astype(np.float32)
    np.savez(tmp_path / "halves.npz", x_train=images[:80], y_train=labels[:80], x_test=images[80:], y_test=labels[80:])
    (tmp_path / "train_networks.py").write_text(NETWORKS)
    monkeypatch.chdir(tmp_path)
    return torch.from_numpy(images[80:]), torch.from_numpy(labels[80:])


def train(options, folder="run"):
    main([*COMMON.split(), *options.split(), f"hydra.run.dir={folder}"])
    return Path(folder)


def saved(folder, name="last"):
    return torch.load(Path(folder, "checkpoints", f"{name}.ckpt"), weights_only=True)


def curve(folder, key):
    rows = csv.DictReader(Path(folder, "metrics.csv").read_text().splitlines())
    return [float(row[key]) for row in rows if row[key]]


def accuracy(folder, halves, factory="train_networks.small"):
    model = tracenorm.load(Path(folder, "checkpoints/best.ckpt"), factory)
    torch.manual_seed(0)
    return (model(halves[0]).argmax(1) == halves[1]).float().mean()


@pytest.mark.parametrize("defense", sorted(path.stem for path in (ROOT / "conf/defense").glob("*.yaml")))
def test_every_defence_learns_with_a_custom_model_and_describes_itself(defense, halves):
    folder = train(f"defense={defense} model.factory=train_networks.Viewing seed=3 trainer.check_val_every_n_epoch=3")
    assert accuracy(folder, halves, "train_networks.Viewing") >= 0.9
    header = read_header(folder / "checkpoints/best.ckpt")
    assert (header["defense"]["name"], header["defense"]["seed"]) == (defense, 3)
    assert (header["menet"] is not None) == defense.startswith("menet")
    linf, nuclear = [("linf", 0.03)], [("nuclear", 0.2)]
    expected = {"standard": [], "menet": [], "nuclear": nuclear, "union": linf + nuclear}.get(defense, linf)
    assert [(attack["norm"], attack["eps"]) for attack in header["defense"]["attacks"]] == expected


def test_any_attack_and_set_can_train_while_another_watches():
    folder = train(
        "defense=madry attack@defense.attack=fwnucl attack/norm@defense.attack.norm=group defense.attack.norm.groups=4 "
        "defense.steps=2 attack@monitor.attack=fgsm monitor.attack.eps=1 trainer.gradient_clip_val=1"
    )
    [attack] = read_header(folder / "checkpoints/last.ckpt")["defense"]["attacks"]
    assert (attack["name"], attack["steps"]) == ("FWNucl", 2) and "group" in attack["norm"]
    assert curve(folder, "val/fgsm@1/robust_accuracy")[-1] == 0 < curve(folder, "val/robust_accuracy")[-1]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("", {"eps": 3, "steps": 6, "smoothing": 0.2, "momentum": 0}),
        ("data.eps.nuclear=2 defense.steps=2 defense.attack.smoothing=0", {"eps": 2, "steps": 2, "smoothing": 0}),
        ("attack@defense.attack=fwnucl", {"name": "FWNucl", "eps": 3}),
        ("experiment=plain", {"eps": 1, "steps": 8, "smoothing": 0, "momentum": 0.5}),
    ],
)
def test_the_recipe_is_the_default_and_gives_way_to_what_is_typed(options, expected):
    briefly = "trainer.max_epochs=1 trainer.limit_train_batches=1 trainer.limit_val_batches=0 data.batch_size=4"
    main(["defense=nuclear", *options.split(), *briefly.split(), "hydra.run.dir=run"])
    [attack] = read_header("run/checkpoints/last.ckpt")["defense"]["attacks"]
    assert attack.items() >= expected.items()


def test_best_follows_robust_validation_accuracy_and_last_the_epochs(monkeypatch):
    fooled = iter([8, 2, 2, 5])
    monkeypatch.setattr(module, "withstands", lambda *given: torch.arange(len(given[-1])) >= next(fooled))
    monkeypatch.setattr(validation, "withstands", lambda *given: torch.ones_like(given[-1], dtype=torch.bool))
    folder = train("defense=madry defense.steps=1 trainer.max_epochs=4")
    assert (saved(folder, "best")["epoch"], saved(folder)["epoch"]) == (2, 3)


def test_a_later_epoch_is_best_within_the_audits_error_of_the_highest(monkeypatch):
    fooled = iter([1, 2, 3])  # of the 6 audited images, so that one image is less than the error and two are more
    monkeypatch.setattr(module, "withstands", lambda *given: torch.ones_like(given[-1], dtype=torch.bool))
    monkeypatch.setattr(validation, "withstands", lambda *given: torch.arange(len(given[-1])) >= next(fooled))
    folder = train("defense=madry defense.steps=1")
    assert curve(folder, "val/robust_accuracy") == pytest.approx([5 / 6, 4 / 6, 3 / 6])
    assert saved(folder, "best")["epoch"] == 1


def test_without_validation_best_is_last():
    folder = train("trainer.limit_val_batches=0")
    assert saved(folder, "best")["epoch"] == 2


def test_the_test_set_has_no_say():
    first = saved(train("", "first"), "best")
    arrays = dict(np.load("halves.npz"))
    np.savez("halves.npz", **arrays | {"y_test": 1 - arrays["y_test"]})
    torch.testing.assert_close(saved(train("", "second"), "best")["state_dict"], first["state_dict"], atol=0, rtol=0)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param("defense=menet_adversarial defense.steps=1 defense.warmup=0.9", marks=pytest.mark.slow),
        "defense.averaging=0.9 data.optimizer.name=sgd",
    ],
)
def test_a_run_that_is_stopped_at_every_save_equals_an_unbroken_one(options, monkeypatch):
    whole = train(options, "whole")
    save, stops = AtomicCheckpointIO.save_checkpoint, set()

    def stop_once(self, checkpoint, path, storage_options=None):
        for moment in ("before", "after"):
            if (place := (checkpoint["epoch"], Path(path).name, moment)) not in stops and place[1] == "last.ckpt":
                stops.add(place)
                raise SystemExit(143)
            if moment == "before":
                save(self, checkpoint, path)

    monkeypatch.setattr(AtomicCheckpointIO, "save_checkpoint", stop_once)
    for _ in range(6):
        with pytest.raises(SystemExit, match="143"):
            train(options, "broken")
    broken = train(options, Path("broken").rename("moved"))
    for name in ("best", "last"):
        torch.testing.assert_close(saved(broken, name)["state_dict"], saved(whole, name)["state_dict"], atol=0, rtol=0)
    assert (broken / "metrics.csv").read_text() == (whole / "metrics.csv").read_text()


def test_checkpoints_hold_the_averaged_weights():
    plain, averaged = saved(train("", "plain")), train("defense.averaging=0.9", "averaged")
    torch.testing.assert_close(saved(averaged)["current_model_state"], plain["state_dict"])
    for name in ("best", "last"):
        kept, live = (
            saved(averaged, name)[key]["model.network.0.weight"] for key in ("state_dict", "current_model_state")
        )
        assert not torch.equal(kept, live)


def test_a_finished_run_is_kept_and_other_work_is_refused(capsys):
    last = train("") / "checkpoints/last.ckpt"
    written = last.stat().st_mtime_ns
    train("")
    with pytest.raises(SystemExit, match="1"):
        train("seed=1")
    assert last.stat().st_mtime_ns == written and "seed" in capsys.readouterr().err


def test_training_can_start_from_a_checkpoint():
    first = train("", "first")
    second = train(f"checkpoint={first}/checkpoints/last.ckpt data.optimizer.lr=0 trainer.max_epochs=1", "second")
    assert torch.equal(*(saved(run)["state_dict"]["model.network.0.weight"] for run in (first, second)))


def test_a_full_disk_leaves_the_last_checkpoint_whole(tmp_path, monkeypatch):
    def no_space(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    last = Checkpoints(tmp_path / "checkpoints", {}).last
    AtomicCheckpointIO().save_checkpoint({"epoch": 0}, last)
    monkeypatch.setattr(os, "fsync", no_space)
    with pytest.raises(OSError, match="No space"):
        AtomicCheckpointIO().save_checkpoint({"epoch": 1}, last)
    assert saved(tmp_path) == {"epoch": 0} and list(last.parent.iterdir()) == [last]


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ("attack=pgd", "attack@defense.attack"),
        ("seed=-1", "seed"),
        ("trainer.max_epochs=0", "max_epochs"),
        ("defense=madry defense.attack.eps=nan", "eps"),
        ("defense=madry defense.steps=0", "steps"),
        ("defense=menet defense.menet.keep=2", "keep"),
        ("+data.optimizer.nesterov=true", "nesterov"),
        ("data.optimizer.lr=1e30", "diverged"),
    ],
)
def test_bad_input_gets_one_line_and_no_checkpoint(options, named, capsys):
    with pytest.raises(SystemExit, match="1"):
        train(options)
    [line] = capsys.readouterr().err.splitlines()
    assert named in line and not list(Path().rglob("*.ckpt"))


def test_two_processes_train_one_model(halves):
    options = (
        "defense=trades defense.steps=2 defense.averaging=0.5 trainer.devices=2 data.batch_size=8 hydra.run.dir=run"
    )
    subprocess.run([sys.executable, ROOT / "train.py", *COMMON.split(), *options.split()], check=True, timeout=300)
    assert saved("run")["global_step"] == 3 * 64 // 16 and accuracy("run", halves) >= 0.9
    assert len(curve("run", "train/loss")) == len(curve("run", "val/robust_accuracy")) == 3


def test_a_model_that_cannot_be_copied_trains_with_averaging(halves):
    logits = []
    for factory in ("train_networks.small", "train_networks.locked"):
        main([*COMMON.split(), "defense.averaging=0.9", f"model.factory={factory}", f"hydra.run.dir={factory}"])
        logits.append(tracenorm.load(f"{factory}/checkpoints/last.ckpt", factory)(halves[0]))
    assert torch.equal(*logits)
