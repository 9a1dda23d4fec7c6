"""Run the GPU tests, race the peers, and write the table. Without a GPU, all of it runs at a small size."""

import argparse
import subprocess
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path

import torch
from torch import Tensor

from benchmarks.gpu_check.races import Race, quickest_batch, races, timed
from benchmarks.gpu_check.victims import FULL, SMALL, victim

ROOT = Path(__file__).parents[2]
HEADER = (
    "| Model | Work | Images | Ours, s | Peer | Peer, s | Ratio | Ours leaves | Peer leaves |\n"
    "|---|---|--:|--:|---|--:|--:|--:|--:|"
)
LONG = 1000
"""The passes from which a peer is run only once, and only if there is time. Others' first run chooses kernels."""


def gpu_tests_pass() -> bool:
    paths = [str(path) for path in sorted(ROOT.glob("tests/**/test_*.py")) if "needs a GPU" in path.read_text()]
    # conftest.py needs hypothesis, and serves none of these tests.
    options = ["-q", "-rfEs", "--noconftest", "-p", "no:cacheprovider", "-p", "benchmarks.gpu_check.selection"]
    return subprocess.run([sys.executable, "-m", "pytest", *options, *paths], cwd=ROOT, check=False).returncode == 0


def measured(work: Callable[[], Tensor | None], runs: int) -> tuple[float, str]:
    seconds, standing = [timed(work) for _ in range(runs)][-1]
    return seconds, "" if standing is None else f"{float(standing.float().mean()):.1%}"


def cells(race: Race, pace: float, deadline: float) -> list[str]:
    seconds, left = measured(race.ours, 2)
    if find_spec(race.package) is None:
        return [f"{seconds:.3g}", f"{race.package}: skipped, not installed", "", "", left, ""]
    if race.passes >= LONG and time.monotonic() + (needed := race.passes * pace) > deadline:
        return [f"{seconds:.3g}", f"{race.package}: skipped, needs about {needed:.0f} s", "", "", left, ""]
    peer_seconds, peer_left = measured(race.peer, 2 if race.passes < LONG else 1)
    return [f"{seconds:.3g}", race.package, f"{peer_seconds:.3g}", f"{peer_seconds / seconds:.1f}", left, peer_left]


def rows(device: torch.device, deadline: float) -> Iterator[str]:
    """The longest races come last, so that it is they that a slow card leaves out."""
    victims = [victim(size, device) for size in (SMALL if device.type == "cpu" else FULL)]
    paces = zip(victims, map(quickest_batch, victims), strict=True)
    entries = [(each.name, race, pace) for each, (batch, pace) in paces for race in races(each, batch)]
    for name, race, pace in sorted(entries, key=lambda entry: entry[1].passes >= LONG):
        yield f"| {' | '.join([name, race.work, str(race.images), *cells(race, pace, deadline)])} |"


def main() -> None:
    device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu_check", description=__doc__)
    seconds = 0 if device.type == "cpu" else 450
    parser.add_argument("--seconds", type=float, default=seconds, help="AutoAttack is skipped if it would end later")
    parser.add_argument("--table", type=Path, default=Path("outputs/gpu-check.md"))
    arguments = parser.parse_args()
    deadline = time.monotonic() + arguments.seconds
    warnings.simplefilter("ignore")

    passed = gpu_tests_pass()
    tests = "were skipped" if device.type == "cpu" and passed else "passed" if passed else "FAILED"
    names = {"cpu": "a CPU, at a small size that says nothing of speed", "mps": "Apple's GPU"}
    name = names.get(device.type) or torch.get_device_module(device).get_device_name()
    lines = [f"Measured on {name}, with torch {torch.__version__}. The GPU tests {tests}.\n", HEADER]
    print("", *lines, sep="\n", flush=True)
    for row in rows(device, deadline):
        print(row, flush=True)
        lines.append(row)
    arguments.table.parent.mkdir(parents=True, exist_ok=True)
    arguments.table.write_text("\n".join(lines) + "\n")
    print(f"\nThe table is in {arguments.table}.")
    sys.exit(not passed)


main()
