"""Whether a model's scores say how near its decision boundary is.

A continuous model's margin is zero on the boundary. One that returns only its top class, or that normalises its
margin, jumps there: its gradients may be true, and yet neither they nor its scores lead an attack to the boundary.
"""

import torch
from torch import Tensor

from tracenorm.geometry import Noise
from tracenorm.runtime.isolation import seeded
from tracenorm.runtime.runner import Runner

PATHS, MOST_HALVINGS = 3, 20
JUMP = 0.25
"""The share of the margin's whole fall along a path that counts as a jump."""


def hides_margins(runner: Runner, images: Tensor, seed: int) -> bool:
    """Bisect the paths between images of different classes, and see whether the margin's fall shrinks with them."""

    def logits(points: Tensor) -> Tensor:
        with seeded(images.device, "margin check", seed):
            return runner.logits(points)

    noise = Noise(torch.zeros(1, device=images.device)).fork(("paths", seed)).uniform(*images.shape[1:]).to(images)
    # Far-off images follow, in case all of these have one class.
    ends = torch.cat([images, 1 - images[:1], noise, 0 * noise, 0 * noise + 1])
    classes = logits(ends).argmax(1, keepdim=True)
    others = ends[(classes[:, 0] != classes[0]).nonzero()[:PATHS, 0]]
    if not len(others):
        return False

    def margins(shares: Tensor) -> Tensor:
        # The pixels set out one after another, or those of an 8-bit input would all jump at once.
        found = logits(images[:1].lerp(others, (2 * shares.view(-1, 1, 1, 1) - noise).clamp(0, 1)))
        own = classes[:1].expand(len(found), 1)
        return found.gather(1, own)[:, 0] - found.scatter(1, own, -torch.inf).amax(1)

    low, high = images.new_zeros(len(others)), images.new_ones(len(others))
    before, after = margins(low), margins(high)
    fall = before - after
    for _ in range(MOST_HALVINGS):
        middle = (low + high) / 2
        margin = margins(middle)
        low, before = middle.where(margin > 0, low), margin.where(margin > 0, before)
        high, after = high.where(margin > 0, middle), after.where(margin > 0, margin)
        if 2 * int((before - after >= JUMP * fall).sum()) <= len(others):
            return False
    return True
