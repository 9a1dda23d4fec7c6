"""The one loop. An attack is a threat model, a step rule and a loss; this package does the rest.

`attack.py` is the way in, and `run.py` is the loop itself.
"""

from abc import ABC, abstractmethod
from math import inf

from torch import Tensor

from tracenorm.attacks.loop.batch import Batch
from tracenorm.attacks.loop.gradients import Reading
from tracenorm.geometry import Region


class Rule(ABC):
    """A step rule. It owns its state, and the loop only reads `images` and `stuck`."""

    needs_gradient = True
    keeps_last = False
    """Whether the last iterate is the candidate, rather than the best."""
    reports = True
    """Whether `images` are candidates, which the loop should judge and keep."""
    stops_at_once = False
    """Whether a step after an image's success would spoil it, so that the loop must judge every step on any device."""
    copies = 1
    """How often each image stands in the batch. The step of each copy counts as one of the image's."""
    images: Tensor
    """The next iterate, inside the pixel box."""
    stuck: Tensor | None = None
    """Images that further steps cannot help."""

    @abstractmethod
    def begin(self, batch: Batch, start: Tensor) -> None:
        """Set `images` and the rest of the state."""

    @abstractmethod
    def step(self, batch: Batch, reading: Reading, step: int, steps: int) -> None:
        """Move `images` on, given the model's reading of them."""

    def patience(self, region: Region) -> float:
        """The steps after which an image that is out of reach may be given up."""
        return inf

    def take(self, kept: Tensor) -> None:
        """Keep the state of these images alone. By default, every tensor attribute has one entry for each image."""
        for name, state in vars(self).items():
            if isinstance(state, Tensor):
                setattr(self, name, state[kept])
