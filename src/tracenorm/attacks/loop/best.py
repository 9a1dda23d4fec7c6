"""Each image's best candidate so far, kept without the host having to look."""

import torch
from torch import Tensor

from tracenorm.attacks.loop.losses import class_margins


class BestSoFar:
    def __init__(self, clean: Tensor) -> None:
        # One spare row takes the candidates that lose.
        self._images = torch.cat([clean, clean[:1]])
        self.images = self._images[:-1]
        self.margin = clean.new_full((len(clean),), -torch.inf)
        self.class_margins: Tensor | None = None
        """If set, each class's best margin over the true one."""

    def offer(self, rows: Tensor, images: Tensor, margin: Tensor) -> None:
        """Make these the candidates of their images wherever they beat the best so far."""
        self.margin.scatter_reduce_(0, rows, margin, "amax")
        count = len(self.margin)
        wins = last_of_each(rows, margin == self.margin[rows], count)
        self._images.index_copy_(0, rows.where(wins, count), images)

    def note_classes(self, rows: Tensor, logits: Tensor, goals: Tensor) -> None:
        if self.class_margins is not None:
            margins = class_margins(logits, goals).to(self.class_margins).nan_to_num(-torch.inf, neginf=-torch.inf)
            self.class_margins.scatter_reduce_(0, rows[:, None].expand_as(margins), margins, "amax")


def last_of_each(rows: Tensor, chosen: Tensor, count: int) -> Tensor:
    """`chosen`, but true at most once for each of `count` images, which may stand in `rows` several times."""
    places = torch.arange(len(rows), device=rows.device)
    last = rows.new_full((count,), -1).scatter_reduce_(0, rows, places.where(chosen, -1), "amax")
    return last[rows] == places
