"""Interleaved timing of contenders, with their peak memory."""

import ctypes
import gc
import re
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import torch

from benchmarks.inputs import DEVICE
from tracenorm.runtime.runner import Runner

MOST_ROUNDS, ENOUGH_SECONDS = 5, 3
OURS, FLOAT32 = "ours", "ours in float32"


@dataclass
class Run:
    seconds: float
    megabytes: float | None = None
    """The peak, above what the process held before."""
    model_share: float | None = None
    strength: float | None = None
    passes: float | None = None


@dataclass
class Line:
    """A line of the table. In `measure`, less is always stronger or better."""

    work: str
    inputs: str
    runs: dict[str, Run]
    measure: str = ""
    tags: list[str] = field(default_factory=list)

    @property
    def peer(self) -> str | None:
        peers = self.runs.keys() - {OURS, FLOAT32}
        return min(peers, key=lambda name: self.runs[name].seconds, default=None)

    def ratio(self, side: str = OURS) -> float | None:
        return self.runs[self.peer].seconds / self.runs[side].seconds if self.peer and side in self.runs else None


Row = tuple[str, Callable[[], Line]]
"""A name to select it by, and its measurement."""


def clock() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def seconds_of(work: Callable[[], Any]) -> float:
    began = clock()
    work()
    return clock() - began


def race(contenders: Mapping[str, Callable[[], Any]], score: Callable[[Any], dict[str, float]]) -> dict[str, Run]:
    """The median of rounds in which the contenders take turns. `score` judges each one's output off the clock."""
    runs: dict[str, Run] = {}
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for round_ in range(MOST_ROUNDS):
        for name, work in contenders.items():
            before = 0 if round_ else _reset_peak()
            with _model_clock() as inside:
                began = clock()
                output = work()
                times[name].append(clock() - began)
            if not round_:
                share = sum(inside) / times[name][0] if inside and DEVICE.type == "cpu" else None
                runs[name] = Run(0, _peak() - before, share, **score(output))
        if sum(map(sum, times.values())) > ENOUGH_SECONDS:
            break
    for name, run in runs.items():
        run.seconds = median(times[name])
    return runs


@contextmanager
def _model_clock() -> Iterator[list[float]]:
    """The durations of our attacks' passes through the model, each with its loss."""
    durations, original = [], Runner._pass

    def timed(*arguments: Any) -> Any:
        began = time.perf_counter()
        try:
            return original(*arguments)
        finally:
            durations.append(time.perf_counter() - began)

    with patch.object(Runner, "_pass", timed):
        yield durations


def _reset_peak() -> float:
    gc.collect()
    if DEVICE.type == "cuda":
        torch.cuda.reset_peak_memory_stats()
    else:
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    return _peak()


def _peak() -> float:
    if DEVICE.type == "cuda":
        return torch.cuda.max_memory_allocated() / 2**20
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 2**10
