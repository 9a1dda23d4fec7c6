"""`tracenorm.evaluate`: the evaluator's door for a model and images that are already in Python."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from tracenorm.errors import InputError
from tracenorm.evaluation.bar import progress_bar
from tracenorm.evaluation.chunks import OPENING, Chunker, probe, read_ahead
from tracenorm.evaluation.digests import behaviour, checksums, digest, weights_digest
from tracenorm.evaluation.evaluator import Evaluator
from tracenorm.evaluation.folder import claim, is_published, locked, publish, scratch
from tracenorm.evaluation.given_images import Data, Stream, given_images
from tracenorm.evaluation.result import Evaluation
from tracenorm.evaluation.rows import model_columns, write_rows
from tracenorm.evaluation.selection import Selection
from tracenorm.evaluation.suite import Attacks, Suite, Threats
from tracenorm.evaluation.tally import as_array
from tracenorm.results import read_results
from tracenorm.results.labels import label_order_warning
from tracenorm.runtime import ReferenceModel
from tracenorm.runtime.isolation import seeded


def evaluate(
    model: Callable[[Tensor], Any],
    data: Data,
    threats: Threats | None = None,
    *,
    attacks: Attacks | None = None,
    samples: int | None = None,
    seed: int = 0,
    targets: str | int | None = None,
    device: torch.device | str | None = None,
    folder: str | Path | None = None,
    name: str = "",
    chunk: int | None = None,
    progress: bool = True,
) -> Evaluation:
    """How robust the model is on these images: accuracies with intervals, worst cases, and whether to trust them.

    Args:
        model: Any callable from (N, C, H, W) images in [0, 1] to scores.
        data: A DataLoader, a Dataset or a pair (images, labels).
        threats: Radii by norm or ball, as in {"linf": "8/255", "nuclear": [1, 3]}. `Auto` attacks each, and the radius
            None asks for `MinNorm`'s curve.
        attacks: Further attacks: one, a list, or a dict from names to attacks.
        samples: How many images to draw at random. By default all are attacked.
        seed: The seed of the samples, the targets, and every attack that has no other seed than 0.
        targets: "random", "next", "data" (the third entry of each sample) or a class number makes the attacks targeted.
        device: Where to run. By default the model stays where it is, and "auto" takes a GPU if there is one.
        folder: A results folder to write. The same call goes on from the last chunk that was finished in it.
        name: What the tables call the model.
        chunk: How many images are attacked, and saved for resuming, at a time.
        progress: Whether a bar appears after two seconds of work.
    """
    selection = Selection(samples, "random", targets, chunk, seed)
    suite = _suite(threats, attacks, selection.seed)
    folder = None if folder is None else Path(folder).expanduser()
    with ExitStack() as held:
        # A loader draws from the global generators, and so may a data set's transforms.
        held.enter_context(seeded(torch.device("cpu"), "data", selection.seed))
        images = given_images(data, with_targets=selection.targets == "data")
        if not images.count:
            raise InputError("The data has no images; give at least one.")
        indices = selection.draw(selection.candidates(images.count, images.labels))
        first = probe(images.batches(indices[:OPENING]))
        evaluator = Evaluator(ReferenceModel(model), suite, folder)
        device = held.enter_context(_placed(evaluator.model, evaluator.model.device(first), device))
        evaluator.examine(first := first.to(device))
        logits = behaviour(evaluator.model, first, suite.seed)
        selection.check_classes(logits.shape[1])
        if folder:
            held.enter_context(locked(folder))
            work = {"weights": weights_digest(evaluator.model.module), "images": _images_digest(images, indices)}
            claim(folder, work | asdict(selection) | {"attacks": suite.describe(), "name": name}, logits)
            if is_published(folder):
                return Evaluation(read_results(folder))

        with progress_bar(len(indices) * len(suite.attacks), shown=progress) as evaluator.advance:
            for part in read_ahead(Chunker(device, selection.chunk).regroup(images.batches(indices)), device):
                evaluator.add(selection.aimed(part.to(device), logits.shape[1]))
            tallies = evaluator.finish()
        class_names = _class_names(images.dataset, logits.shape[1])
        rows = write_rows(
            folder or scratch(),
            suite,
            evaluator.cells,
            tallies,
            class_names=class_names,
            aim=selection.aim,
            subset=selection.subset_of(len(indices), images.count),
            data=images.name,
            command="tracenorm.evaluate",
            **model_columns(model, evaluator.model, logits, device, name),
        )
        if folder:
            publish(folder, rows)
    if warning := label_order_warning(tallies[0].outcomes, class_names):
        warnings.warn(warning, stacklevel=2)
    return Evaluation(rows)


def _suite(threats: Threats | None, attacks: Attacks | None, seed: int) -> Suite:
    suite = Suite.of([] if attacks is None else attacks)
    if seed:
        suite.attacks.update({key: replace(each, seed=seed) for key, each in suite.attacks.items() if not each.seed})
    if threats is not None:
        suite.add_threats(threats, seed=seed)
    if not suite.attacks:
        raise InputError('There is nothing to run; give threats={"linf": "8/255"}, or attacks=.')
    return suite


@contextmanager
def _placed(model: ReferenceModel, home: torch.device, wanted: torch.device | str | None) -> Iterator[torch.device]:
    """Move the model to the device that is asked for, if any, and afterwards back."""
    if wanted == "auto":
        wanted = torch.accelerator.current_accelerator(check_available=True) or "cpu"
    try:
        device = home if wanted is None else torch.empty(0, device=wanted).device
    except (RuntimeError, AssertionError, TypeError, ImportError):
        raise InputError(f"device={wanted!r} is not available here; give one such as 'cpu' or 'cuda:0'.") from None
    with ExitStack() as back:
        if device != home:
            back.callback(model.module.to, home)
            model.module.to(device)
        yield device


def _images_digest(images: Stream, indices: Sequence[int]) -> str:
    """It takes a pass over the images, since other work must be refused before any of it is attacked."""
    lines = [
        np.stack([checksums(images), *(as_array(column) for column in others if column is not None)], 1)
        for images, *others in images.batches(indices)
    ]
    return digest(np.concatenate(lines))


def _class_names(dataset: Any, classes: int) -> list[str]:
    """Those of a data set in torchvision's style."""
    names = getattr(dataset, "classes", None)
    return list(map(str, names)) if isinstance(names, list | tuple) and len(names) == classes else []
