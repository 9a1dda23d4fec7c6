"""The table of figures, and its place in the manual."""

import platform
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.inputs import DEVICE, RESNET18
from benchmarks.timing import FLOAT32, OURS, Line, seconds_of
from tracenorm.runtime import ReferenceModel, native_bfloat16

MANUAL = Path(__file__).parents[1] / "docs/benchmarks.md"
HEADER = (
    "| Work | Model, images | Peer (batch) | Peer, s | Ours, s | Ratio | In float32 | Strength | Passes | Peak MB "
    "| In the model |\n|---|---|---|--:|--:|--:|--:|---|--:|--:|--:|"
)


def as_markdown(line: Line) -> str:
    ours, peer = line.runs[OURS], line.runs.get(line.peer or "")

    def both(name: str, form: str) -> str:
        values = [getattr(run, name) for run in (ours, peer) if run]
        return " / ".join(format(value, form) for value in values if value is not None)

    ratio, float32 = ("" if (r := line.ratio(side)) is None else f"{r:.{1 + (r < 1)}f}" for side in (OURS, FLOAT32))
    cells = (
        *(line.work, line.inputs, line.peer or "", f"{peer.seconds:.3g}" if peer else "", f"{ours.seconds:.3g}"),
        *(ratio and f"**{ratio}**", float32, line.measure and f"{line.measure} {both('strength', '.4g')}"),
        *(both("passes", ".0f"), both("megabytes", ".0f"), f"{ours.model_share:.0%}" if ours.model_share else ""),
    )
    return f"| {' | '.join(cells)} |"


def print_rows(rows: Iterable[Sequence[object]]) -> None:
    """As a Markdown table, of which the first row is the header."""
    for number, cells in enumerate(rows):
        print("|", " | ".join(map(str, cells)), "|" + ("" if number else "\n" + "|---" * len(cells) + "|"), flush=True)


def summary(lines: Sequence[Line]) -> Iterator[str]:
    device = torch.cuda.get_device_name() if DEVICE.type == "cuda" else f"{torch.get_num_threads()} threads of {_cpu()}"
    halves = native_bfloat16(DEVICE)
    yield f"Measured on {device}, {'with' if halves else 'without'} bfloat16, on torch {torch.__version__}."
    for tag in ("robust", "undefended"):
        if tagged := [line for line in lines if tag in line.tags]:
            mean, float32 = (
                geometric_mean(line.ratio(side) or line.ratio() for line in tagged) for side in (OURS, FLOAT32)
            )
            without = f", and {float32:.1f} in float32" if halves else ""
            yield f"Geometric mean of {len(tagged)} rows on {tag} models: **{mean:.1f}**{without}."
    for precision in ("float32", "bfloat16") if halves else ("float32",):
        products, model = _rates(precision)
        yield f"In {precision}, ResNet-18's passes run at {model:.0f} GFLOP/s, and matrix products at {products:.0f}."


def _cpu() -> str:
    name, family, model = (
        re.findall(rf"^{key}\s*: (.*)|\Z", Path("/proc/cpuinfo").read_text(), re.MULTILINE)[0]
        for key in ("model name", "cpu family", "model")
    )
    return f"{name} (family {family}, model {model})" if name else platform.machine()


def _rates(precision: str) -> tuple[float, float]:
    matrix = torch.rand(2048, 2048, device=DEVICE, dtype=getattr(torch, precision))
    model, images = RESNET18.model(), RESNET18.images(256)[0]
    with FlopCounterMode(display=False) as counter:
        model(images[:1])
    reference = ReferenceModel(model)
    reference.examine(images)
    copy = reference.stand_ins.fast_copy(images, precision, RESNET18.linf, differentiated=True)
    passes = partial(copy.gradients, images, lambda logits, _: logits[:, :1])
    product, both_ways = (min(map(seconds_of, [work] * 3)) for work in (lambda: matrix @ matrix, passes))
    return 2 * 2048**3 / product / 1e9, 2 * counter.get_total_flops() * len(images) / both_ways / 1e9


def write_manual(text: str) -> None:
    before, start, _, end, after = re.split(r"(<!-- /?table -->)", MANUAL.read_text())
    MANUAL.write_text(f"{before}{start}\n{text}\n{end}{after}")
