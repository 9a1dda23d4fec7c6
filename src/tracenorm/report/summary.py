"""The answer, which the terminal, the page, W&B and the exports all draw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from tracenorm.report.ranking import Ranking, rank
from tracenorm.report.study import Checkpoint, Score, grouped
from tracenorm.report.trust import FEW_SURVIVORS, TRUSTED, WORST_FIRST, Trust, trust
from tracenorm.report.wording import UNTRUSTED, Threat, length, listed, percent, radius, wilson
from tracenorm.results import Row

HEADLINE_THREATS = 4
"""As many as a phone has room for."""


class Finding(NamedTuple):
    """How robust one model is under one threat."""

    checkpoint: Checkpoint
    threat: Threat
    score: Score
    trust: Trust


@dataclass
class Summary:
    """Of the models that met one data set."""

    checkpoints: Sequence[Checkpoint]

    @property
    def data(self) -> str:
        return self.checkpoints[0].data

    @property
    def title(self) -> str:
        sizes = sorted({checkpoint.clean.n for checkpoint in self.checkpoints})
        return f"{self.data}, {' to '.join(dict.fromkeys(f'{n:,}' for n in (sizes[0], sizes[-1])))} images"

    @property
    def subject(self) -> str:
        if all(threat.eps is None for threat in self.threats):
            return "clean accuracy (%) and median distance to an adversarial example"
        distances = any(threat.eps is None for threat in self.threats)
        return "clean and worst-case accuracy (%)" + ", and median distances" * distances

    @property
    def rows(self) -> list[Row]:
        return [row for checkpoint in self.checkpoints for row in checkpoint.rows]

    @cached_property
    def findings(self) -> list[Finding]:
        return [
            Finding(checkpoint, threat, score, trust(score.row))
            for checkpoint in self.checkpoints
            for threat, score in checkpoint.strongest.items()
        ]

    def of(self, checkpoint: Checkpoint) -> dict[Threat, Finding]:
        return {finding.threat: finding for finding in self.findings if finding.checkpoint is checkpoint}

    @cached_property
    def threats(self) -> list[Threat]:
        return sorted({finding.threat for finding in self.findings}, key=lambda threat: threat.order)

    @property
    def headline_threats(self) -> list[Threat]:
        """All if there is room, or else an even spread of each norm's radii; first those that most models met."""
        met = Counter(finding.threat for finding in self.findings)
        places = [
            (turn, threats[int(share * len(threats))])
            for threats in grouped(self.threats, lambda threat: threat.name).values()
            for turn, share in enumerate((1 / 2, 1 / 8, 7 / 8, 3 / 8))
        ]
        first = list(dict.fromkeys(threat for _, threat in sorted(places, key=lambda p: (-met[p[1]], p[0]))))
        return [threat for threat in self.threats if threat in first[:HEADLINE_THREATS]]

    @cached_property
    def rankings(self) -> dict[Threat, Ranking]:
        rivals = grouped(self.findings, lambda finding: finding.threat)
        return {
            threat: rank({finding.checkpoint: finding.score for finding in rivals[threat]})
            for threat in self.threats
            if len(rivals[threat]) > 1
        }

    def word(self, checkpoint: Checkpoint | None = None) -> str:
        """The trust of the weakest finding, of one model or of all."""
        words = {finding.trust.word for finding in (self.of(checkpoint).values() if checkpoint else self.findings)}
        return "partly " * (len(words) > 1) + min(words, key=WORST_FIRST.index)

    @property
    def verdict(self) -> str:
        """Whether to believe it all."""
        if self.word() == TRUSTED:
            if any(FEW_SURVIVORS in finding.trust.reasons for finding in self.findings):
                return "Trusted. Where few images stand, the attack was not checked, but it can have missed only those."
            return "Trusted: the checks ran, and found no sign of a false result in these figures."
        words = [finding.trust.word for finding in self.findings]
        counts = [(words.count(word), word) for word in WORST_FIRST[:-1] if word in words]
        if len(set(words)) == 1:
            told = f"{'The figure is' if len(words) == 1 else f'All {len(words)} figures are'} {words[0]}"
        else:
            told = f"Of {len(words)} figures, " + listed([f"{n} {'is' if n == 1 else 'are'} {w}" for n, w in counts])
        return f"{told}: the true robustness may be {'far ' if UNTRUSTED in words else ''}lower."

    @property
    def doubts(self) -> dict[Trust, list[Finding]]:
        """The findings that need a remark, by their word and reasons, with the gravest first."""
        doubted = (finding for finding in self.findings if finding.trust.reasons)
        return grouped(sorted(doubted, key=lambda each: WORST_FIRST.index(each.trust.word)), lambda each: each.trust)

    @property
    def notes(self) -> Iterator[str]:
        """What the figures mean, where it is not the usual."""
        if any(row.labels == "predicted" for row in self.rows):
            yield "The images have no labels: accuracy means agreement with the model's own clean predictions."
        if any("targets=" in row.threat for row in self.rows):
            yield "Under a targeted attack, an image counts as robust only if it kept its label."
        if any(row.subset == "correct" for row in self.rows):
            yield "Only correctly classified images were drawn, so these are not accuracies on the test set."

    def in_levels(self, threat: Threat) -> bool:
        """Whether this threat model's distances are written as k/255, as small Linf ones are by custom."""
        if threat.norm != "linf":
            return False
        peers = [finding for finding in self.findings if finding.threat.name == threat.name]
        if radii := [finding.threat.eps for finding in peers if finding.threat.eps]:
            return any("/" in radius(eps) for eps in radii)
        return all((finding.score.row.median_distance or 0) <= 32 / 255 for finding in peers)

    def measure(self, row: Row) -> tuple[str, str]:
        """A row's accuracy in percent, or the median of its distances; and the 95% interval."""
        if row.eps is not None:
            return percent(row.robust_accuracy, row.n), wilson(row.robust_accuracy, row.n)
        if row.median_distance is None:  # No image was classified correctly.
            return "0", ""
        in_levels = self.in_levels(Threat(row.threat or row.norm, None))
        ends = [length(end, in_levels) for end in (row.median_low, row.median_high) if end is not None]
        return length(row.median_distance, in_levels), f"[{', '.join(ends)}]" if ends else ""  # Format 1 has none.


def summaries(checkpoints: Sequence[Checkpoint]) -> list[Summary]:
    return list(map(Summary, grouped(checkpoints, lambda checkpoint: checkpoint.data).values()))
