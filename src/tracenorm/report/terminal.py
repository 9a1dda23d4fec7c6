"""Results as ASCII text, 100 columns wide: the answer, then the tables."""

from collections.abc import Iterator, Sequence
from io import StringIO

from rich import box
from rich.console import Console, RenderableType
from rich.padding import Padding
from rich.table import Table

from tracenorm.report.study import Checkpoint, arrange
from tracenorm.report.summary import Summary, summaries
from tracenorm.report.transfer import Matrix, matrices
from tracenorm.report.trust import TRUSTED, found, meaning
from tracenorm.report.wording import Threat, length, one_line, percent, points, wilson
from tracenorm.results import Row, TransferRow, per_class
from tracenorm.results.outcomes import load_class_names

WIDTH = 100
SHOWN_CLASSES = 12
_RULE = box.Box("    \n    \n -- \n    \n    \n    \n    \n    \n", ascii=True)
_NAMES = ("", "model", "threat", "attack", "found", "source \\ target")
_KEY = {
    "Auto gain": "about how many points Auto would take off this row.",
    "audit": "how many of the closest survivors fell to a long search. The fewer, the more settled.",
    "balanced": "the mean of the accuracies on the classes.",
    "success": "the share of correctly classified images on which the attack met its goal.",
    "8-bit": "the same, once the images are saved.",
    "median": "the distance to the nearest adversarial example, over the correctly classified images.",
}

Line = dict[str, str]


def as_text(rows: Sequence[Row], transfer: Sequence[TransferRow] = ()) -> str:
    """What the command prints."""
    checkpoints = arrange(rows)
    answers = summaries(checkpoints)
    blocks = [block for summary in answers for block in _answer(summary)]
    blocks += [block for summary in answers for block in _details(summary)]
    blocks += [block for matrix in matrices(transfer, checkpoints) for block in _transfer(matrix)]
    text = StringIO()
    console = Console(file=text, width=WIDTH, markup=False, emoji=False, color_system=None, force_jupyter=False)
    for block in blocks:
        console.print(block)
    return "\n".join(line.rstrip() for line in text.getvalue().strip("\n").splitlines())


def _answer(summary: Summary) -> Iterator[RenderableType]:
    yield "\n" + one_line(f"{summary.title}: {summary.subject}, with 95% intervals")
    yield from summary.notes
    if summary.rankings:
        yield "\nWhich model is the most robust?"
        yield Padding.indent(_aligned([(_headline(t), ranking.sentence) for t, ranking in summary.rankings.items()]), 2)
    yield "\n" + summary.verdict
    for checkpoint in summary.checkpoints:
        yield "\n" + one_line(checkpoint.name)
        yield Padding.indent(_aligned(list(_findings(summary, checkpoint))), 2)


def _headline(threat: Threat) -> str:
    return f"{threat.name}, {threat.measure}" if threat.eps is None else threat.plain


def _findings(summary: Summary, checkpoint: Checkpoint) -> Iterator[tuple[str, str, str]]:
    measures = [summary.measure(finding.score.row) for finding in summary.findings]
    clean = checkpoint.clean
    measures.append(plain := (percent(clean.clean_accuracy, clean.n), wilson(clean.clean_accuracy, clean.n)))
    width, span = (max(map(len, each)) for each in zip(*measures, strict=True))

    def shown(figure: str, interval: str) -> str:  # The same widths for every model, so that they line up.
        return f"{figure:>{width + 3}}  {interval:<{span}}"

    yield "clean", shown(*plain), ""
    said: Sequence[str] = ()
    for threat, (_, _, score, (word, reasons)) in summary.of(checkpoint).items():
        figure, interval = summary.measure(score.row)
        why = "As above." if reasons and reasons == said else " ".join(reasons)
        verdict, said = ". ".join(filter(None, (word if word == TRUSTED else word.upper(), why))), reasons
        yield _headline(threat), shown(_marked(figure, score.row), interval if score.row.trusted else ""), verdict


def _details(summary: Summary) -> Iterator[RenderableType]:
    models, used = summary.checkpoints, set()
    # Long names would crowd out the figures, so such models get a table each.
    apart = len(models) > 1 and max(len(checkpoint.name) for checkpoint in models) > 16
    for title, figures in (("Accuracy by attack in %", _strength), ("Successes in %, and distances", _sizes)):
        for part in [[checkpoint] for checkpoint in models] if apart else [models]:
            lines = [
                {"model": checkpoint.name if len(part) > 1 else "", "threat": s.threat.plain, "attack": s.name} | line
                for checkpoint in part
                for s, score in checkpoint.attacks.items()
                if any((line := figures(summary, score.row)).values())
            ]
            used |= {head for line in lines for head, cell in line.items() if cell}
            yield from _table(f"{title}: {one_line(part[0].name)}" if apart else title, lines) if lines else ()
    yield from _classes(summary)
    notes = [f"{head}: {text}" for head, text in _KEY.items() if head in used]
    if any(row.eps is None for row in summary.rows):
        notes.append("any distance: robust counts the images never fooled, and Auto gain is at the median distance.")
    notes += [f"{flag}: {meaning(flag)}" for flag in sorted({flag for row in summary.rows for flag in found(row)})]
    if not all(row.trusted for row in summary.rows):
        notes.append("A figure marked (?) is untrusted: for the reason found, the true accuracy may be far lower.")
    yield from ("", *map(one_line, notes)) if notes else ()


def _strength(summary: Summary, row: Row) -> Line:
    # Within the interval, the mean over classes says nothing new.
    unbalanced = not row.ci_low <= (row.balanced_robust_accuracy or row.robust_accuracy) <= row.ci_high
    shifted = "blindspot" in row.norm
    return {
        "clean": percent(row.clean_accuracy, row.n) if shifted else "",
        "robust": _percent(row.robust_accuracy, row),
        "95% interval": wilson(row.robust_accuracy, row.n) if row.trusted else "",
        "balanced": _percent(row.balanced_robust_accuracy, row) if unbalanced else "",
        "Auto gain": "" if row.auto_gain is None else points(row.auto_gain),
        "audit": f"{row.audit_broken} of {row.audited}" if row.audited else "",
        "time": f"{row.seconds:.1f}s",
        "found": " ".join(found(row)),
    }


def _sizes(summary: Summary, row: Row) -> Line:
    rates = {"success": row.success_rate, "8-bit": row.saved_success_rate, "strict": row.strict_success_rate}
    # Otherwise the success rate is only the accuracy over again.
    telling = "targets=" in row.threat or rates["8-bit"] is not None or rates["strict"] is not None
    means = {"mean L2": row.mean_l2, "mean nuclear": row.mean_nuclear}
    return (
        {head: _percent(rate, row) if telling else "" for head, rate in rates.items()}
        | {"median": _marked(summary.measure(row)[0], row) if row.eps is None else ""}
        | {head: "" if mean is None else length(mean) for head, mean in means.items()}
    )


def _classes(summary: Summary) -> Iterator[RenderableType]:
    """For one model on a few classes. classes.csv has every case."""
    findings = [finding for finding in summary.findings if finding.threat.eps is not None]
    if len(summary.checkpoints) > 1 or not findings:
        return
    first, names = findings[0].score.outcomes, load_class_names(summary.rows[0].outcomes)
    classes, _, clean = per_class(first["label"], first["clean_correct"])
    if max(len(classes), len(names)) <= SHOWN_CLASSES:
        lines = [["clean", *(f"{100 * share:.0f}" for share in (*clean, clean.mean()))]]
        for _, threat, score, _ in findings:
            robust = per_class(first["label"], score.outcomes["robust"])[2]
            lines.append([threat.plain, *(_marked(f"{100 * s:.0f}", score.row) for s in (*robust, robust.mean()))])
        heads = [names[label][:10] if label < len(names) else str(label) for label in classes]
        yield from _matrix("Accuracy by class in %, clean and in the worst case", ["", *heads, "mean"], lines)


def _transfer(matrix: Matrix) -> Iterator[RenderableType]:
    lines = []
    for source, name in matrix.sources.items():
        cells = (matrix.cells.get((source, target)) for target in matrix.targets)
        lines.append([name, *(_percent(cell.fooling_rate, cell) if cell else "" for cell in cells)])
    title = f"Fooling rate in %: {matrix.attack}, {matrix.threat.plain}"
    return _matrix(title, ["source \\ target", *matrix.targets.values()], lines)


def _table(title: str, lines: Sequence[Line]) -> Iterator[RenderableType]:
    """Without its empty columns. A model and a threat are named once, where they change."""
    heads = [head for head in lines[0] if any(line[head] for line in lines)]
    cells = []
    for above, line in zip([{}, *lines], lines, strict=False):
        same = {"model": line["model"] == above.get("model")}
        same["threat"] = same["model"] and line["threat"] == above["threat"]
        cells.append(["" if same.get(head) else line[head] for head in heads])
    yield "\n" + title
    yield _grid(heads, cells)


def _matrix(title: str, heads: Sequence[str], lines: Sequence[Sequence[str]]) -> Iterator[RenderableType]:
    """In as many parts as it takes to fit."""
    yield "\n" + one_line(title)
    widths = [min(20, max(map(len, column))) + 2 for column in zip(heads, *lines, strict=True)]
    parts = [[0]]
    for i in range(1, len(heads)):
        if sum(widths[j] for j in parts[-1]) + widths[i] > WIDTH:
            parts.append([0])
        parts[-1].append(i)
    for part in parts:
        yield _grid([heads[i] for i in part], [[line[i] for i in part] for line in lines])


def _grid(heads: Sequence[str], lines: Sequence[Sequence[str]]) -> Table:
    """Names wrap to make room, and figures never do."""
    table = Table(box=_RULE, show_edge=False, pad_edge=False, padding=(0, 1, 0, 0))
    for head, *cells in zip(heads, *lines, strict=True):
        if head in _NAMES:
            table.add_column(head, overflow="fold")
        else:
            table.add_column(
                one_line(head), justify="right", overflow="fold", width=max(*map(len, cells), min(20, len(head)))
            )
    for line in lines:
        table.add_row(*map(one_line, line))
    return table


def _aligned(lines: Sequence[Sequence[str]]) -> Table:
    """A name, any figures, and words that wrap."""
    table = Table.grid(padding=(0, 2, 0, 0))
    table.add_column(overflow="fold", width=min(34, max(len(line[0]) for line in lines)))
    for _ in lines[0][1:-1]:
        table.add_column(no_wrap=True)
    table.add_column(overflow="fold")
    for line in lines:
        table.add_row(*map(one_line, line))
    return table


def _percent(fraction: float | None, row: Row | TransferRow) -> str:
    return "" if fraction is None else _marked(percent(fraction, row.n), row)


def _marked(figure: str, row: Row | TransferRow) -> str:
    return figure if row.trusted else f"({figure}?)"
