"""Where the groups of a group norm lie: tables of pixel numbers, (1 or N, G, h, w), padded with H * W."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from tracenorm.errors import InputError

MAX_SEGMENTS = 1024


def read_array(name: str, source: Tensor | np.ndarray | str | Path) -> Tensor:
    """A mask or a segmentation, given as an array or as the path of a .npy file."""
    try:
        return torch.as_tensor(np.load(source) if isinstance(source, str | Path) else source)
    except (OSError, ValueError, TypeError, EOFError, RuntimeError) as error:
        raise InputError(f"Cannot read {name} ({error}); give an array, or a file saved by numpy.save.") from error


def rows_for(name: str, table: Tensor, indices: Tensor) -> Tensor:
    """The entries of a per-image table that belong to these images; a table of one entry serves all."""
    if len(table) == 1:
        return table.to(indices.device)
    if len(indices) and int(indices.max()) >= len(table):
        raise InputError(
            f"{name} has {len(table)} entries, too few for image {int(indices.max())}; give one per image."
        )
    return table[indices.to(table.device)].to(indices.device)


def grid(size: Sequence[int], stride: Sequence[int], height: int, width: int) -> Tensor:
    """(G, 4) rectangles that cover the image; those at the lower and right edges are cut short."""

    def spans(side: int, step: int, length: int) -> list[tuple[int, int]]:
        return [(start, min(side, length - start)) for start in range(0, max(length - side, 0) + step, step)]

    rows, columns = spans(size[0], stride[0], height), spans(size[1], stride[1], width)
    return torch.tensor([(top, left, tall, wide) for top, tall in rows for left, wide in columns])


def rectangle_pixels(boxes: Tensor, height: int, width: int) -> Tensor:
    """Pixel numbers of (..., 4) rectangles, each (top, left, height, width)."""
    top, left, tall, wide = boxes[..., None, None].unbind(-3)
    if (top + tall > height).any() or (left + wide > width).any():
        raise InputError(
            f"A group lies outside the {height} x {width} image; give (top, left, height, width) within it."
        )
    down = torch.arange(int(tall.max()), device=boxes.device)[:, None]
    across = torch.arange(int(wide.max()), device=boxes.device)
    return torch.where((down < tall) & (across < wide), (top + down) * width + left + across, height * width)


def segment_pixels(segments: Tensor) -> Tensor:
    """Pixel numbers of each segment's bounding box, from (N, H, W) segment labels. Negative labels join no group."""
    count, height, width = segments.shape
    # Each image's labels are renumbered from 0, so that sparse labels cost nothing.
    numbers = torch.stack([image.unique(return_inverse=True)[1] for image in segments]).flatten(1)
    groups = int(numbers.max()) + 1
    if groups > MAX_SEGMENTS:
        raise InputError(f"An image has {groups} segments; the limit is {MAX_SEGMENTS}, so segment more coarsely.")
    position = torch.arange(height * width, device=segments.device).expand(count, -1)

    def extreme(coordinate: Tensor, which: str) -> Tensor:
        return numbers.new_zeros(count, groups).scatter_reduce(1, numbers, coordinate, which, include_self=False)

    top, left = extreme(position // width, "amin"), extreme(position % width, "amin")
    tall, wide = extreme(position // width, "amax") - top + 1, extreme(position % width, "amax") - left + 1
    pixels = rectangle_pixels(torch.stack([top, left, tall, wide], -1), height, width)
    owners = torch.nn.functional.pad(numbers.masked_fill(segments.flatten(1) < 0, -1), (0, 1), value=-1)
    own = owners.gather(1, pixels.flatten(1)).view_as(pixels) == torch.arange(groups).to(owners).view(-1, 1, 1)
    return pixels.masked_fill(~own, height * width)
