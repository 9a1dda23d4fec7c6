"""Whole commands, from start to exit."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import tracenorm as tn
from benchmarks import inputs
from benchmarks.inputs import RESNET18, Victim
from benchmarks.timing import OURS, Line, Row, Run, seconds_of
from tracenorm.results import read_results

BIN = Path(sys.executable).parent
PEER_SCRIPT = """
import sys, torchattacks
from benchmarks.inputs import RESNET18
model, (images, labels) = RESNET18.model(), RESNET18.images(int(sys.argv[1]))
attack, right = torchattacks.PGD(model, 8 / 255, 2 / 255, 20), 0
for x, y in zip(images.split(32), labels.split(32)):
    right += int(((model(x).argmax(1) == y) & (model(attack(x, y)).argmax(1) == y)).sum())
print(100 * right / len(labels))
"""


def _output(*command: object) -> str:
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def _attack_command(victim: Victim, count: int, folder: str) -> Run:
    model = ("model=custom", "model.factory=benchmarks.inputs.reference", f"+model.args.name={victim.source}")
    data = ("data=cifar10", f"data.path={inputs.unpacked() / 'cifar10.npz'}", f"samples={count}", "subset=first")
    seconds = seconds_of(
        partial(_output, BIN / "tracenorm-attack", *model, *data, "attack=pgd", f"hydra.run.dir={folder}")
    )
    (row,) = read_results(folder)
    return Run(seconds, strength=100 * row.robust_accuracy, passes=row.mean_passes)


def attack_row(count: int) -> Row:
    def run() -> Line:
        with TemporaryDirectory() as folder:
            runs, printed = {OURS: _attack_command(RESNET18, count, folder)}, []
        seconds = seconds_of(lambda: printed.append(_output(sys.executable, "-c", PEER_SCRIPT, count)))
        runs["torchattacks script"] = Run(seconds, strength=float(printed[0]))
        return Line("`tracenorm-attack attack=pgd`", f"{RESNET18.name}, {count}", runs, "accuracy")

    return f"Command attack {count}", run


def overhead_row(count: int) -> Row:
    def run() -> Line:
        call = partial(tn.PGD(RESNET18.linf), RESNET18.model(), *RESNET18.images(count))
        with TemporaryDirectory() as folder:
            runs = {OURS: _attack_command(RESNET18, count, folder), "our Python call": Run(seconds_of(call))}
        return Line("`tracenorm-attack attack=pgd`", f"{RESNET18.name}, {count}", runs)

    return "Command overhead", run


def alone_row(program: str, *arguments: str) -> Row:
    def run() -> Line:
        with TemporaryDirectory() as folder:
            if program == "report":
                _attack_command(RESNET18, 16, folder)
            words = [word.replace("FOLDER", folder) for word in arguments]
            seconds = seconds_of(partial(_output, BIN / f"tracenorm-{program}", *words))
        return Line(f"`tracenorm-{program} {' '.join(arguments)}`", "", {OURS: Run(seconds)})

    return f"Command {program} {arguments[0]}", run


def quick() -> Iterator[Row]:
    yield alone_row("attack", "--help")


def full() -> Iterator[Row]:
    yield from quick()
    yield alone_row("attack", "--cfg", "job")
    yield alone_row("report", "FOLDER")
    yield alone_row("train", "trainer.max_epochs=1", "hydra.run.dir=FOLDER")
    yield attack_row(500)
    yield overhead_row(7000)
