"""The gradient source: what the model says about a search's images, averaged over a random model's draws (EOT)."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tracenorm.attacks.loop.problem import Problem
from tracenorm.runtime.optimize.soft_gradients import Widths
from tracenorm.runtime.runner import Objective, Runner

CERTAIN_DEVIATIONS = 4
"""A random model counts as fooled during the search only when the margin is this many deviations above zero."""


@dataclass(frozen=True)
class Reading:
    """What the model says about some images, over all draws."""

    logits: Tensor
    margin: Tensor
    sure_margin: Tensor
    """The margin that nearly every draw reaches."""
    gradients: Tensor
    """(N, K, C, H, W), with K = 0 if none was asked for."""

    @property
    def gradient(self) -> Tensor:
        return self.gradients[:, 0]

    def take(self, rows: Tensor) -> "Reading":
        return Reading(self.logits[rows], self.margin[rows], self.sure_margin[rows], self.gradients[rows])


class GradientSource:
    """Runs the model or its stand-in, and counts each image's passes. Where no gradient exists, it gives zeros."""

    def __init__(self, problem: Problem, mask: Tensor | None, runner: Runner, draws: int, exists: bool) -> None:
        self.runner, self.draws, self.exists = runner, draws, exists
        self._problem, self._mask = problem, mask
        self.passes = torch.zeros_like(problem.labels)
        # Sums, which turn NaN or infinite with any of their terms. They stay on the device until the search ends.
        self._logit_sum, self._gradient_sum = torch.zeros(2, device=problem.images.device)

    def read(
        self,
        rows: Tensor,
        images: Tensor,
        objective: Objective | None = None,
        runner: Runner | None = None,
        draws: int | None = None,
        widths: Widths | None = None,
    ) -> Reading:
        """`rows` say which of the problem's images these stand for."""
        runner, draws = runner or self.runner, draws or self.draws
        logits, gradients = self._pass(images, objective, runner, widths)
        margin = sure_margin = self._problem.margin(logits, rows)
        if draws > 1:
            margins = [margin]
            for _ in range(draws - 1):
                more_logits, more_gradients = self._pass(images, objective, runner, widths)
                logits, gradients = logits + more_logits, gradients + more_gradients
                margins.append(self._problem.margin(more_logits, rows))
            logits, gradients, drawn = logits / draws, gradients / draws, torch.stack(margins)
            # The median, so that one lucky draw cannot promote a weak candidate. CUDA's own is not deterministic.
            margin = drawn.sort(0).values[(draws - 1) // 2]
            sure_margin = drawn.mean(0) - CERTAIN_DEVIATIONS * drawn.std(0)
        self.passes.index_add_(0, rows, torch.full_like(rows, draws * (1 + gradients.shape[1])))
        if objective is not None and self._mask is not None:
            gradients = gradients * self._mask[rows, None]
        return Reading(logits, margin.to(images.dtype), sure_margin.to(images.dtype), gradients)

    def flags(self) -> set[str]:
        finite = torch.stack([self._logit_sum, self._gradient_sum]).isfinite().tolist()
        return {flag for flag, sound in zip(("nan_logits", "nan_gradients"), finite, strict=True) if not sound}

    def _pass(
        self, images: Tensor, objective: Objective | None, runner: Runner, widths: Widths | None
    ) -> tuple[Tensor, Tensor]:
        if objective is not None and self.exists:
            logits, gradients = runner.gradients(images, objective, widths)
            self._gradient_sum = self._gradient_sum + gradients.sum() * 0
            gradients = gradients.nan_to_num(0, 0, 0)
        else:
            logits = runner.logits(images)
            columns = 0 if objective is None else objective(logits, slice(None)).shape[1]
            gradients = images.new_zeros(len(images), columns, *images.shape[1:])
        self._logit_sum = self._logit_sum + (logits.amax(1) * 0).sum()
        return logits, gradients
