"""The evaluator: a suite of attacks on one model, chunk by chunk, and then the checks."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from pathlib import Path
from time import perf_counter

import numpy as np
import torch
from torch import Tensor

from tracenorm.attacks import Auto, Result
from tracenorm.attacks.checks import Findings, Survivors, check_attack
from tracenorm.evaluation.chunks import Chunk
from tracenorm.evaluation.digests import checksums, digest
from tracenorm.evaluation.gallery import Gallery
from tracenorm.evaluation.resuming import PROGRESS, Part, load_part, save_part
from tracenorm.evaluation.saved_images import save_images
from tracenorm.evaluation.suite import AnyAttack, Cell, Suite, searcher
from tracenorm.evaluation.tally import Tally, add_up, as_array, tally
from tracenorm.evaluation.transfer import Target, transfer_correct
from tracenorm.results import Outcomes
from tracenorm.runtime import ReferenceModel


@dataclass
class Share:
    """What one process has gathered of one row. It holds a bounded number of images, and can be pickled."""

    survivors: Survivors
    gallery: Gallery
    tallies: list[Tally] = field(default_factory=list)

    def merge(self, other: "Share") -> None:
        self.survivors.merge(other.survivors)
        self.gallery.add(other.gallery.pictures)
        self.tallies += other.tallies


@dataclass
class Evaluator:
    """Call `examine`, then `add` with each chunk, and then `finish`.

    folder:  where finished chunks are kept, and taken from if they are there already.
    number:  of the model, where several share the folder.
    advance: hears of each attack's name as it starts on a chunk, and then of the number of images that it finished.
    """

    model: ReferenceModel
    suite: Suite
    folder: Path | None = None
    number: int = 0
    saves_images: bool = False
    transfer: Sequence[Target] = ()
    advance: Callable[[str, int], None] = lambda name, images: None

    def __post_init__(self) -> None:
        self.cells = [cell._replace(stem=f"{self.number}-{cell.stem}") for cell in self.suite.cells()]
        self.shares = {
            cell.stem: Share(Survivors(cell.attack.seed or 0), Gallery(cell.attack.minimal)) for cell in self.cells
        }

    def examine(self, probe: Tensor) -> None:
        self.model.examine(probe, self.suite.seed)
        for target in self.transfer:
            target.model.examine(target.shown(probe), self.suite.seed)

    def add(self, chunk: Chunk) -> None:
        # The outcomes that are the same for every attack. The checksums tell which rows are over the same images.
        shared = {"checksum": checksums(chunk.images)}
        if self.transfer:
            shared["transfer_clean"] = transfer_correct(self.transfer, chunk, chunk.images, self.suite.seed)
        for member, group in groupby(self.cells, key=lambda cell: cell.member):
            cells = list(group)
            self.advance(member, 0)
            for cell, part in zip(cells, self._parts(cells, chunk, shared), strict=True):
                self._gather(cell, chunk, part)
            self.advance(member, chunk.size)

    def merge(self, shares: dict[str, Share]) -> None:
        """Take in another process's `shares`."""
        for stem, share in shares.items():
            self.shares[stem].merge(share)

    def finish(self, checks: bool = True) -> list[Tally]:
        """One tally for each cell, over all the images. Without the checks, none of them is trusted."""
        totals = [add_up(share.tallies) for share in self.shares.values()]
        finished = []
        for cell, share, total in zip(self.cells, self.shares.values(), totals, strict=True):
            found = Findings(("not_checked",), self._auto_gain(cell.attack, total, totals))
            if checks:
                self.advance(f"checking {cell.member}", 0)
                found = check_attack(self.model, cell.attack, share.survivors, found.auto_gain)
            examples = share.gallery.examples(total.outcomes, self.model, cell.attack.seed or 0)
            flags = sorted({*total.flags, *found.flags})
            finished.append(replace(total, flags=flags, auto_gain=found.auto_gain, examples=examples))
        return finished

    def _parts(self, cells: Sequence[Cell], chunk: Chunk, shared: Outcomes) -> list[Part]:
        """One member's parts of this chunk: those of an earlier run if it left them all."""
        if self.folder is None:
            return self._attack(cells, chunk, shared)
        key = digest(as_array(chunk.indices), as_array(chunk.labels), shared["checksum"])
        paths = [self.folder / PROGRESS / f"{cell.stem}-{key}.npz" for cell in cells]
        if all(path.exists() for path in paths):
            return list(map(load_part, paths))
        parts = self._attack(cells, chunk, shared)
        for path, part in zip(paths, parts, strict=True):
            save_part(path, part)
        return parts

    def _attack(self, cells: Sequence[Cell], chunk: Chunk, shared: Outcomes) -> list[Part]:
        attack, radii, start = cells[0].attack, [cell.attack.eps for cell in cells], perf_counter()
        results = attack.curve(self.model, chunk.images, chunk.labels, radii, chunk.targets, chunk.indices)
        # One call serves all radii, so its time is shared out by the model passes that each radius added.
        passes = np.array([int(result.passes.sum()) for result in results])
        if attack.stops_early and not self.model.traits.random:
            passes[passes.argsort(stable=True)] = np.diff(np.sort(passes), prepend=0)
        seconds = (perf_counter() - start) * passes / passes.sum()
        return [
            self._part(cell, chunk, shared, result, spent)
            for cell, result, spent in zip(cells, results, seconds.tolist(), strict=True)
        ]

    def _part(self, cell: Cell, chunk: Chunk, shared: Outcomes, result: Result, seconds: float) -> Part:
        if self.saves_images and self.folder:
            saved = save_images(self.folder / "images" / cell.stem, cell.attack, self.model, chunk, result)
            result = replace(result, extras=result.extras | saved)
        counted = tally(cell.attack, self.model, chunk, result, seconds)
        counted.outcomes.update(shared)
        if self.transfer:
            random = np.array([target.model.traits.random for target in self.transfer])
            right_before = shared["transfer_clean"] | random  # a random model gets one look, not two
            right_after = transfer_correct(self.transfer, chunk, result.images, self.suite.seed)
            counted.outcomes["transfer_robust"] = right_after & right_before
        gallery = self.shares[cell.stem].gallery
        return Part(counted, gallery.select(cell.attack, counted.outcomes, chunk.images, result.images))

    def _gather(self, cell: Cell, chunk: Chunk, part: Part) -> None:
        share, outcomes = self.shares[cell.stem], part.tally.outcomes
        share.tallies.append(part.tally)
        share.gallery.add(part.pictures)

        def column(name: str) -> Tensor:
            return torch.from_numpy(outcomes[name]).to(chunk.images.device)

        share.survivors.add(
            *(chunk.images, chunk.labels, chunk.targets, chunk.indices),
            clean_correct=column("clean_correct"),
            success=column("success"),
            score=column("score"),
            random=self.model.traits.random,
            distance=column("distance") if cell.attack.eps is None else None,
            gradient_free=column("gradient_free") if "gradient_free" in outcomes else None,
        )

    def _auto_gain(self, attack: AnyAttack, total: Tally, totals: Sequence[Tally]) -> float | None:
        """The share of the images that the suite's own Auto takes off this attack's, if it has one to compare with."""
        if _is_full_auto(attack):
            return None
        own, gains = total.outcomes["robust"], []
        for (_, other, _), others in zip(self.cells, totals, strict=True):
            if _is_full_auto(other) and _threat_model(other) == _threat_model(attack):
                robust = others.outcomes["robust"]
                # Image by image, a random model's verdicts would also differ by luck.
                gains.append(max(0, own.mean() - robust.mean()) if self.model.traits.random else (own & ~robust).mean())
        return float(max(gains)) if gains else None


def _threat_model(attack: AnyAttack) -> tuple[str, float | None]:
    return attack.describe()["norm"], attack.eps


def _is_full_auto(attack: AnyAttack) -> bool:
    inner = searcher(attack)
    return isinstance(inner, Auto) and inner.effort >= 1
