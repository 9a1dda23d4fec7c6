"""The tables that set out the results as they are."""

from collections.abc import Iterable, Iterator, Sequence

from tracenorm.errors import InputError
from tracenorm.report.study import Checkpoint, Score, Setting, grouped
from tracenorm.report.summary import Summary
from tracenorm.report.table import BLANK, Cell, Table, accuracy, figure
from tracenorm.report.transfer import Matrix
from tracenorm.report.trust import TRUSTED, trust
from tracenorm.report.wording import LINF, Threat, length, listed, percent, points, radius
from tracenorm.results import WORST_CASE, Row, balanced, load_examples, per_class

CLASSES_SHOWN = 20
CLEAN = ("", "Clean")


def clean_cell(checkpoint: Checkpoint) -> Cell:
    return accuracy(checkpoint.clean.clean_accuracy, checkpoint.clean.n)


def score_cell(summary: Summary, score: Score | None) -> Cell:
    if score is None:
        return BLANK
    text, interval = summary.measure(score.row)
    word = trust(score.row).word
    if score.row.trusted:
        cell = Cell(text, "" if word == TRUSTED else f"({word})", interval)
    else:
        cell = figure(text, trusted=False)._replace(text=word)
    return cell._replace(source=None if score.row.attack == WORST_CASE else score.row)


def summary_table(summary: Summary, threats: Sequence[Threat]) -> Table:
    lines = []
    for checkpoint in summary.checkpoints:
        line, scores = [Cell(checkpoint.name), clean_cell(checkpoint)], checkpoint.strongest
        for threat in threats:
            leads = threat in summary.rankings and summary.rankings[threat].leader is checkpoint
            line.append(score_cell(summary, scores.get(threat))._replace(strong=leads, source=None))
        lines.append(line)
    columns = [CLEAN, *((threat.symbol, threat.measure) for threat in threats)]
    note = "Bold is the most robust beyond chance." if any(cell.strong for line in lines for cell in line) else ""
    title = f"{summary.title}: {summary.subject}"
    return Table(title, ["Model"], columns, lines, summary.rows, " ".join([*summary.notes, note]).strip())


def _settings(summary: Summary) -> list[Setting]:
    return sorted({s for checkpoint in summary.checkpoints for s in checkpoint.scores}, key=lambda s: s.order)


def accuracy_tables(summary: Summary) -> Iterator[Table]:
    """One for each threat model, with a line for each radius and model, so that a sweep makes it long but not wide."""
    fixed = [setting for setting in _settings(summary) if setting.threat.eps is not None]
    for name, settings in grouped(fixed, lambda setting: setting.threat.name).items():
        anywhere = Threat(name, None)
        attacks = sorted({setting._replace(threat=anywhere) for setting in settings}, key=lambda s: s.order)
        names, found = [], []
        for threat in dict.fromkeys(setting.threat for setting in settings):
            for checkpoint in summary.checkpoints:
                if any(scores := [checkpoint.scores.get(attack._replace(threat=threat)) for attack in attacks]):
                    names.append([Cell(threat.extent), Cell(checkpoint.name)])
                    found.append(scores)
        columns = [[_remarked(summary, score) for score in column] for column in zip(*found, strict=True)]
        heads = [attack.name for attack in attacks]
        # The worst case comes last. Where it would repeat one attack's column, that column takes its place.
        same = [i for i, column in enumerate(columns[:-1]) if [c[:3] for c in column] == [c[:3] for c in columns[-1]]]
        if same:
            strongest = next((i for i in same if heads[i] == "auto"), same[-1])
            column, head = columns.pop(strongest), heads.pop(strongest)
            columns[-1], heads[-1] = column, f"{head} ({WORST_CASE})" if len(heads) > 1 else head
        else:
            columns[-1] = [cell._replace(remark="") for cell in columns[-1]]
        columns[-1] = [cell._replace(strong=len(columns) > 1) for cell in columns[-1]]
        lines = [[*name, *cells] for name, *cells in zip(names, *columns, strict=True)]
        sources = [row for scores in found for score in scores if score for row in score.sources]
        title, labels = f"Accuracy (%), {summary.data}, {anywhere.symbol}", ["Radius", "Model"]
        joined = list(dict.fromkeys(row.attack for row in sources if row.eps is None))
        note = f"The worst case also counts the examples of {listed(joined)}." if joined else ""
        yield Table(title, labels, [("", head) for head in heads], lines, sources, note, len(lines) > 30).tidy()


def _remarked(summary: Summary, score: Score | None) -> Cell:
    cell = score_cell(summary, score)
    if score and score.row.audited:
        return cell._replace(remark=f"audit: {score.row.audit_broken} of {score.row.audited} fell")
    if score and score.row.auto_gain:
        return cell._replace(remark=f"Auto gain: {points(score.row.auto_gain)}")
    return cell


def chosen_tables(summaries: Sequence[Summary], columns: Sequence[str]) -> Iterator[Table]:
    """A column is `clean`, or any of a norm, a radius and an attack, joined by colons: `linf:8/255:worst`."""
    known = [setting for summary in summaries for setting in _settings(summary)]
    for column in columns:
        if column != "clean" and not any(_is_named(setting, column) for setting in known):
            some = dict.fromkeys(":".join(filter(None, _words(setting)[:3])) for setting in known)
            raise InputError(f"{column} names no column; use clean, or one such as {', '.join(list(some)[:6])}.")
    for summary in summaries:
        own = _settings(summary)
        matches = ([None] if column == "clean" else [s for s in own if _is_named(s, column)] for column in columns)
        if settings := list(dict.fromkeys(setting for match in matches for setting in match)):
            lines = [
                [
                    Cell(each.name),
                    *(score_cell(summary, each.scores.get(s)) if s else clean_cell(each) for s in settings),
                ]
                for each in summary.checkpoints
            ]
            heads = [(setting.threat.heading, setting.name) if setting else CLEAN for setting in settings]
            yield Table(
                f"Accuracy (%), {summary.title}", ["Model"], heads, lines, summary.rows, " ".join(summary.notes)
            )


def _words(setting: Setting) -> list[str]:
    (name, eps), attack = setting.threat, "worst" if setting.attack == WORST_CASE else setting.name
    return [name, "" if eps is None else radius(eps), attack, setting.attack, f"{eps or 0:g}"]


def _is_named(setting: Setting, column: str) -> bool:
    return set(column.split(":")) <= set(_words(setting))


def norm_tables(summary: Summary) -> Iterator[Table]:
    lines, sources = [], []
    entries = [(setting, c, score) for c in summary.checkpoints for setting, score in c.attacks.items()]
    for setting, checkpoint, score in sorted(entries, key=lambda entry: entry[0].order):
        if (row := score.row).mean_l2 is None or row.success_rate is None:
            continue
        line = [Cell(setting.threat.label), Cell(setting.name), Cell(checkpoint.name)]
        line.append(figure(percent(row.success_rate, row.n), row.trusted)._replace(source=row))
        line.append(score_cell(summary, score if row.eps is None else None))
        means = row.mean_l2, row.mean_nuclear, row.mean_linf, row.mean_rank, row.mean_pixels
        lines.append(line + [BLANK if mean is None else figure(length(mean), row.trusted) for mean in means])
        sources.append(row)
    heads = Threat("l2", None).symbol, "Nuclear", LINF, "Rank", "Pixels changed"
    columns = [("", "Fooled (%)"), ("", "Median distance"), *(("Mean", head) for head in heads)]
    if lines:
        title, labels = f"Perturbation norms, {summary.data}", ["Threat", "Attack", "Model"]
        yield Table(title, labels, columns, lines, sources, folded=len(lines) > 30).tidy()


def class_tables(summary: Summary) -> Iterator[Table]:
    for checkpoint in summary.checkpoints:
        clean = next(score for score in checkpoint.attacks.values() if score.row is checkpoint.clean)
        scores = checkpoint.strongest
        verdicts = [(clean.outcomes["clean_correct"], True)]
        verdicts += [(score.outcomes["robust"], score.row.trusted) for score in scores.values()]
        labels, names = clean.outcomes["label"], load_examples(clean.row.outcomes).class_names
        classes, counts, _ = per_class(labels, verdicts[0][0])
        shares = [(per_class(labels, correct)[2], trusted) for correct, trusted in verdicts]
        many = len(classes) > CLASSES_SHOWN
        n = len(labels)
        lines = [[Cell("Mean over classes"), *(figure(percent(balanced(labels, c), n), t) for c, t in verdicts)]]
        for i in sorted(range(len(classes)), key=lambda i: sum(share[i] for share, _ in shares) if many else i):
            name = Cell(names[classes[i]] if classes[i] < len(names) else str(classes[i]), f"({counts[i]:,} images)")
            lines.append([name, *(accuracy(share[i], int(counts[i]), trusted, True) for share, trusted in shares)])
        yield Table(
            f"Clean and worst-case accuracy by class (%), {checkpoint.name}, {checkpoint.data}",
            ["Class"],
            [CLEAN, *((threat.symbol, threat.extent) for threat in scores)],
            lines,
            checkpoint.rows,
            "The weakest classes come first." if many else "",
            folded=len(summary.checkpoints) > 1,
            shown=CLASSES_SHOWN + 1,
        )


def transfer_table(matrix: Matrix, rows: Iterable[Row]) -> Table:
    lines = []
    for source, name in matrix.sources.items():
        found = (matrix.cells.get((source, target)) for target in matrix.targets)
        lines.append([Cell(name), *(accuracy(c.robust_accuracy, c.n, c.trusted, True) if c else BLANK for c in found)])
    made = {(cell.source, cell.attack, cell.norm, cell.eps) for cell in matrix.cells.values()}
    sources = [row for row in rows if (row.checkpoint, row.attack, row.norm, row.eps) in made]
    columns = [("Accuracy (%) of", name) for name in matrix.targets.values()]
    return Table(f"Transfer, {matrix.title}", ["Examples made for"], columns, lines, sources)
