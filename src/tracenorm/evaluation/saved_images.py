"""Adversarial images as 8-bit PNG files, with an index."""

from collections.abc import Callable
from pathlib import Path

from PIL import Image
from torch import Tensor

from tracenorm.attacks import Result
from tracenorm.attacks.blind_spot import unwrapped
from tracenorm.evaluation.chunks import Chunk
from tracenorm.evaluation.eight_bit import to_bytes
from tracenorm.evaluation.suite import AnyAttack
from tracenorm.files import atomic_write
from tracenorm.results import Outcomes
from tracenorm.results.sheets import write_cells
from tracenorm.runtime import ReferenceModel

_INDEXED = {
    "index": "index",
    "label": "label",
    "target": "target",
    "clean_correct": "clean_correct",
    "success_before": "success",
    "success": "saved_success",
    "distance": "saved_distance",
}


def save_images(
    folder: Path, attack: AnyAttack, model: ReferenceModel, chunk: Chunk, result: Result
) -> dict[str, Tensor]:
    """Write each image and, under clean/, the centre of its ball. Returns the outcomes of the files."""
    rounded = to_bytes(attack, model, chunk.images, chunk.labels, result, chunk.targets, chunk.indices)
    for place, images in ((folder, rounded.images), (folder / "clean", unwrapped(attack, chunk.images)[1])):
        arrays = (images.float() * 255).round().byte().permute(0, 2, 3, 1).squeeze(3).numpy(force=True)
        for index, array in zip(chunk.indices.tolist(), arrays, strict=True):
            with atomic_write(place / _file(index)) as file:
                Image.fromarray(array).save(file, "png")
    return {"saved_success": rounded.success, "saved_distance": rounded.distance}


def write_index(folder: Path, outcomes: Outcomes, source_name: Callable[[int], str]) -> None:
    indices = outcomes["index"].tolist()
    columns = {
        "file": list(map(_file, indices)),
        "clean_file": [f"clean/{_file(index)}" for index in indices],
        "source": list(map(source_name, indices)),
    } | {column: outcomes[name].tolist() for column, name in _INDEXED.items() if name in outcomes}
    write_cells(folder / "index.csv", list(columns), zip(*columns.values(), strict=True))


def _file(index: int) -> str:
    return f"{index:05}.png"
