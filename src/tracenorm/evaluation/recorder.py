"""The attack callback as the command line runs it: resumable, with transfer and saved images, ending in rows."""

import hashlib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any
from zlib import crc32

import numpy as np
import torch
from pytorch_lightning import LightningModule
from torch import nn

from tracenorm.attacks import Result
from tracenorm.data import ImageData
from tracenorm.evaluation.callback import AttackCallback
from tracenorm.evaluation.progress import load_tally, save_tally
from tracenorm.evaluation.saved_images import save_images, write_index
from tracenorm.evaluation.tally import AnyAttack, Chunk, Tally, as_array
from tracenorm.evaluation.transfer import Target
from tracenorm.results import Row, save_outcomes, summarise
from tracenorm.runtime import ReferenceModel

PROGRESS = "progress"


class Holder(LightningModule):
    """Carries a plain network to the Trainer's device. The callback does the work."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def test_step(self, *_: Any) -> None:
        return None


class Recorder(AttackCallback):
    """Evaluates model `number` of a run into `folder`. `advance(name, images)` hears of each attack's progress."""

    def __init__(
        self,
        attacks: Mapping[str, AnyAttack],
        radii: Mapping[str, Sequence[float]],
        *,
        folder: Path,
        number: int,
        targets: Sequence[Target],
        saves_images: bool,
        advance: Callable[[str, int], None],
    ) -> None:
        super().__init__(attacks, radii=radii, network="model")
        self.folder, self.number, self.targets = folder, number, targets
        self.saves_images, self.advance = saves_images, advance

    def attack_chunk(self, network: nn.Module, chunk: Chunk) -> dict[str, list[Tally]]:
        key = _digest(as_array(chunk.indices))
        paths = {
            name: [self.folder / PROGRESS / f"{self._stem(name, each)}-{key}.npz" for each in self.at_radii(name)]
            for name in self.attacks
        }
        if all(path.exists() for each in paths.values() for path in each):
            for name in paths:
                self.advance(name, len(chunk.images))
            return {name: [load_tally(path, chunk.first) for path in each] for name, each in paths.items()}
        # Columns that are the same for every attack. The checksums tell which rows are over the same images.
        self._shared = {"checksum": np.array([crc32(image) for image in as_array(chunk.images)], np.uint32)}
        if self.targets:
            self._shared["transfer_clean"] = self._transfer(chunk.images, chunk)
        tallies = super().attack_chunk(network, chunk)
        for name, each in paths.items():
            for path, tally in zip(each, tallies[name], strict=True):
                save_tally(path, tally)
        return tallies

    def run(self, name: str, subject: ReferenceModel, chunk: Chunk) -> list[Tally]:
        tallies = super().run(name, subject, chunk)
        self.advance(name, len(chunk.images))
        return tallies

    def judge(
        self, name: str, attack: AnyAttack, subject: ReferenceModel, chunk: Chunk, result: Result, seconds: float
    ) -> Tally:
        if self.saves_images:
            saved = save_images(self.folder / "images" / self._stem(name, attack), attack, subject, chunk, result)
            result = replace(result, extras=result.extras | saved)
        tally = super().judge(name, attack, subject, chunk, result, seconds)
        tally.outcomes.update(self._shared)
        if self.targets:
            random = np.array([target.subject.traits.random for target in self.targets])
            right_before = self._shared["transfer_clean"] | random  # a random model gets one look, not two
            tally.outcomes["transfer_robust"] = self._transfer(result.images, chunk) & right_before
        return tally

    def report(self, pl_module: LightningModule, stage: str) -> None:
        """The figures go to results.csv, beside their diagnostics, and reach the logger from there."""

    def rows(
        self, data: ImageData, classes: Sequence[str], names: Mapping[str, str], aim: str, **columns: Any
    ) -> Iterator[Row]:
        """Write the outcomes of the finished evaluation, and give their rows. `aim` describes the targets, if any."""
        for name, tallies in self.tallies.items():
            for attack, tally in zip(self.at_radii(name), tallies, strict=True):
                assert tally.examples
                stem, outcomes, described = self._stem(name, attack), tally.outcomes, attack.describe()
                path = self.folder / "outcomes" / f"{stem}.npz"
                save_outcomes(path, outcomes, tally.examples._replace(class_names=classes))
                if self.saves_images:
                    write_index(self.folder / "images" / stem, outcomes, data.test.name)
                yield Row(
                    **columns,
                    **{key: described[key] for key in ("norm", "eps", "steps", "start", "seed")},
                    **summarise(outcomes, norms=not attack.stops_early, minimal=attack.minimal),
                    attack=names[name],
                    data=data.info.name,
                    labels="predicted" if data.test.labels is None else "true",
                    threat=", ".join(filter(None, (described["norm"], aim))),
                    seconds=round(tally.seconds, 3),
                    trusted=tally.trusted,
                    flags=" ".join(tally.flags),
                    random=tally.settings["random"],
                    draws=tally.settings["draws"],
                    images=_digest(outcomes["index"], outcomes["label"], outcomes["checksum"]),
                    settings=json.dumps(described | tally.settings, default=str),
                    outcomes=str(path),
                )

    def _transfer(self, images: torch.Tensor, chunk: Chunk) -> np.ndarray:
        seed = next(iter(self.attacks.values())).seed or 0
        return as_array(torch.stack([target.correct(images, chunk, seed) for target in self.targets], 1))

    def _stem(self, name: str, attack: AnyAttack) -> str:
        """A file name for one row. The row's place keeps it unique, whatever the names and radii."""
        cells = [(each, at.eps) for each in self.attacks for at in self.at_radii(each)]
        radius = "any" if attack.eps is None else f"{attack.eps:.3g}"
        return re.sub(r"[^\w.-]", "_", f"{self.number}-{cells.index((name, attack.eps))}-{name}-{radius}")


def _digest(*arrays: np.ndarray) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]
