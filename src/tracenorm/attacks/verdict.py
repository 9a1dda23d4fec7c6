"""The end of a search: one candidate per image, judged by the unmodified model."""

import torch
from torch import Tensor

from tracenorm.attacks.search import Search
from tracenorm.attacks.subject import Subject
from tracenorm.attacks.task import Task

SCORE_DRAWS = 16


def conclude(search: Search, attacked: Tensor, keeps_last: bool) -> dict[str, Tensor]:
    """The per-image outcomes of a search of the `attacked` images. A random model's verdict is left to the caller."""
    task, random = search.task, search.subject.random
    images, distance, success = search.proof, search.proof_distance, search.fooled.clone()
    score = search.best_margin.clone()
    rows = (attacked & ~search.done).nonzero()[:, 0]
    if len(rows):
        candidates, sizes = search.region.take(rows).confine(search.best[rows], task.images.dtype)
        use = torch.ones_like(rows, dtype=torch.bool)
        if not random:
            logits = search.subject.judge(candidates).logits(candidates)
            search.passes[rows] += 1
            won = task.met(logits, rows)
            # A proven earlier iterate stands in for a stronger-looking one that fails.
            use = won | ~search.fooled[rows] | keeps_last
            success[rows[use]], score[rows] = won[use], task.margin(logits, rows).to(score)
        images[rows[use]], distance[rows[use]] = candidates[use], sizes[use]
    first = torch.where(search.fooled, search.first_success, search.steps.clamp(min=1))
    return {
        "images": images,
        "success": success,
        "distance": distance.to(score.dtype),
        "passes": search.passes,
        "first_success_step": first,
        "score": score,
    }


def fooling_rate(subject: Subject, task: Task, images: Tensor) -> Tensor:
    """How often a random model is fooled, with the mean margin to break ties."""
    judge = subject.judge(images)
    margins = torch.stack([task.margin(judge.logits(images)) for _ in range(SCORE_DRAWS)])
    mean = margins.mean(0)
    return (margins > 0).to(mean).mean(0) + mean / (1 + mean.abs()) / (2 * SCORE_DRAWS)
