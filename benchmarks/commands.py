"""Whole commands, from start to exit."""

import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import tracenorm as tn
from benchmarks import data
from benchmarks.inputs import RESNET4B, RESNET18, Victim
from benchmarks.timing import OURS, Line, Row, Run, seconds_of
from tracenorm.results import read_results

BIN = Path(sys.executable).parent
# A child's peak memory starts at its parent's, so a small process stands between.
LAUNCHER = """
import resource, subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print("", time.perf_counter() - began, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
PEER_SCRIPT = """
import sys, torchattacks
from benchmarks.inputs import RESNET18
model, (images, labels) = RESNET18.model(), RESNET18.images(int(sys.argv[1]))
attack, right = torchattacks.PGD(model, 8 / 255, 2 / 255, 20), 0
for x, y in zip(images.split(64), labels.split(64)):
    right += int(((model(x).argmax(1) == y) & (model(attack(x, y)).argmax(1) == y)).sum())
print(100 * right / len(labels))
"""


def _run(*command: object) -> tuple[Run, str]:
    """The command's time and whole peak memory, and what it printed."""
    words = [sys.executable, "-c", LAUNCHER, *map(str, command)]
    *printed, seconds, kilobytes = subprocess.run(words, check=True, stdout=subprocess.PIPE, text=True).stdout.split()
    return Run(float(seconds), int(kilobytes) / 2**10), " ".join(printed)


def _attacking(victim: Victim, count: int) -> tuple[object, ...]:
    model = ("model=custom", "model.factory=benchmarks.inputs.build", f"+model.args.source={victim.source}")
    images = (*data.settings(victim.data), f"samples={count}")
    return BIN / "tracenorm-attack", *model, *images


def _pgd(victim: Victim, count: int) -> tuple[object, ...]:
    return *_attacking(victim, count), "attack=pgd", f"attack.eps={victim.linf}"


def _attack_command(victim: Victim, count: int, folder: str) -> Run:
    run, _ = _run(*_pgd(victim, count), f"hydra.run.dir={folder}")
    (row,) = read_results(folder)
    return replace(run, strength=100 * row.robust_accuracy, passes=row.mean_passes)


def attack_row(victim: Victim, count: int) -> Row:
    def run() -> Line:
        with TemporaryDirectory() as folder:
            runs = {OURS: _attack_command(victim, count, folder)}
        if victim is RESNET18:
            script, printed = _run(sys.executable, "-c", PEER_SCRIPT, count)
            runs["torchattacks script (64)"] = replace(script, strength=float(printed))
        return Line("`tracenorm-attack attack=pgd`", f"{victim.name}, {count}", runs, "accuracy")

    return f"Command attack {victim.name} {count}", run


def sweep_row(count: int) -> Row:
    def run() -> Line:
        program, *grid = (*_pgd(RESNET4B, count), "attack.early_stop=false", "seed=range(12)", "threads=1")
        runs = {}
        for side, launcher in ((OURS, "joblib"), ("in sequence", "basic")):
            with TemporaryDirectory() as folder:
                runs[side] = _run(program, "-m", *grid, f"hydra/launcher={launcher}", f"hydra.sweep.dir={folder}")[0]
        return Line("12 cells under joblib, a core each", f"{RESNET4B.name}, {count}", runs)

    return "Command sweep", run


def interfaces(victim: Victim = RESNET4B) -> Iterator[list[object]]:
    """Each kind of work as a call of the attack, through `evaluate`, and as a whole command."""
    works = {
        "PGD-20": (tn.PGD(victim.linf), ("attack=pgd", f"attack.eps={victim.linf}"), 1000),
        "FWnucl-20": (tn.FWNucl(victim.nuclear), ("attack=fwnucl", f"attack.eps={victim.nuclear}"), 1000),
        "`Auto` in Linf": (tn.Auto(victim.linf), (f"threats={{linf:{victim.linf}}}",), 500),
        "`Auto`, nuclear": (tn.Auto(1, norm="nuclear"), ("threats={nuclear:1}",), 200),
        "`MinNorm` in L2": (tn.MinNorm(norm="l2"), ("threats={l2:null}",), 100),
    }
    yield ["Work", "Images", "The attack's call, s", "`evaluate`, s", "The command, s"]
    for name, (attack, words, most) in works.items():
        for count in (10, most):
            model, batch = victim.model(), victim.images(count)
            calls = partial(attack, model, *batch), partial(tn.evaluate, model, batch, attacks=attack, progress=False)
            with TemporaryDirectory() as folder:
                command = _run(*_attacking(victim, count), *words, f"hydra.run.dir={folder}")[0].seconds
            yield [name, count, *(f"{seconds:.2g}" for seconds in (*map(seconds_of, calls), command))]


def alone_row(program: str, *arguments: str) -> Row:
    def run() -> Line:
        with TemporaryDirectory() as folder:
            if program == "report":
                _attack_command(RESNET18, 16, folder)
            words = [word.replace("FOLDER", folder) for word in arguments]
            runs = {OURS: _run(BIN / f"tracenorm-{program}", *words)[0]}
        return Line(f"`tracenorm-{program} {' '.join(arguments)}`", "", runs)

    return f"Command {program} {arguments[0]}", run


def quick() -> Iterator[Row]:
    yield alone_row("attack", "--help")


def full() -> Iterator[Row]:
    yield from quick()
    yield alone_row("attack", "--cfg", "job")
    yield alone_row("report", "FOLDER")
    yield alone_row("train", "trainer.max_epochs=1", "hydra.run.dir=FOLDER")
    yield attack_row(RESNET18, 500)
    yield attack_row(RESNET4B, 10_000)
    yield sweep_row(2000)
