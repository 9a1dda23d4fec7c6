"""`MinNorm` beside adversarial-library's minimal-norm attacks, at 1,000 steps each."""

from collections.abc import Iterator
from math import inf

import numpy as np
import torch
from torch import Tensor

import tracenorm as tn
from benchmarks.data import CACHE
from benchmarks.inputs import DEVICE, RESNET4B, RESNET20, SMALLCNN, ZOO_WITH_GRADIENTS, Victim
from benchmarks.peers import MINIMAL_PEERS
from benchmarks.timing import clock
from tracenorm.geometry import as_ball

SMALL = (*ZOO_WITH_GRADIENTS, SMALLCNN, RESNET4B)
IMAGES = dict.fromkeys(SMALL, 48) | {RESNET20: 12}


def against_peers() -> Iterator[list[object]]:
    """In each norm: our distance over the better peer's, image by image, and the faster peer's time over ours."""
    yield [
        "Model, images",
        *(f"{norm.capitalize()}: distance (speed)" for norm in MINIMAL_PEERS),
        "Passes",
        "`Auto` in L1",
    ]
    for victim, count in IMAGES.items():
        model, (images, labels) = victim.model(), victim.images(count)
        cells, passes = [], []
        for norm in MINIMAL_PEERS:
            theirs, seconds = _peers(victim, norm, count)
            began = clock()
            result = tn.MinNorm(norm=norm)(model, images, labels)
            speed, correct = seconds / (clock() - began), result.clean_correct
            ratios = (result.distance / theirs)[correct & theirs.isfinite()]
            cells.append(f"{float(ratios.log().mean().exp()):.3f} ({speed:.1f})")
            passes.append(float(result.passes[correct].float().mean()))
        theirs = _peers(victim, "l1", count)[0]
        eps = float(theirs[correct].median())
        fooled = (tn.Auto(eps, norm="l1")(model, images, labels).success, theirs <= eps)
        in_l1 = " / ".join(str(int(each[correct].sum())) for each in fooled)
        yield [f"{victim.name}, {count}", *cells, f"{min(passes):.0f} to {max(passes):.0f}", in_l1]


def against_auto() -> Iterator[list[object]]:
    """How many more images the curve leaves than `Auto` does, at the radii where a quarter, half and 3/4 fall."""
    norms = ("linf", "l2", "nuclear")
    yield ["Model", "Linf", "L2", "Nuclear"]
    for victim in SMALL:
        model, batch = tn.ReferenceModel(victim.model()), victim.images(48)
        cells = []
        for norm in norms:
            curve = tn.MinNorm(norm=norm)(model, *batch)
            distances = curve.distance[curve.clean_correct]
            radii = [float(f"{float(distances.quantile(share)):.2g}") for share in (0.25, 0.5, 0.75)]
            results = tn.Auto(1, norm=norm).curve(model, *batch, radii)
            gaps = (
                (curve.distance > eps).sum() - result.robust.sum() for eps, result in zip(radii, results, strict=True)
            )
            cells.append(", ".join(str(int(gap)) for gap in gaps))
        yield [victim.name, *cells]


def _peers(victim: Victim, norm: str, count: int) -> tuple[Tensor, float]:
    """Each image's smaller distance, and the faster peer's seconds. They are kept on disk, since they take minutes."""
    path = CACHE / f"minimal-{victim.source.replace(':', '-')}-{norm}-{count}-random-{DEVICE.type}.npz"
    if not path.exists():
        model, (images, labels) = victim.model(), victim.images(count)
        distances, seconds = [], []
        for peer in MINIMAL_PEERS[norm]:
            torch.manual_seed(0)
            began = clock()
            found = peer(model, images, labels).detach()
            seconds.append(clock() - began)
            distances.append(as_ball(norm).norm(found - images).masked_fill(model(found).argmax(1) == labels, inf))
        np.savez(path, distances=torch.minimum(*distances).numpy(force=True), seconds=min(seconds))
    saved = np.load(path)
    return torch.from_numpy(saved["distances"]).to(DEVICE), float(saved["seconds"])
