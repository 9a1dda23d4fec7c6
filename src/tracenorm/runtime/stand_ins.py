"""What a search runs in the model's place: a fast copy or an automatic BPDA, each only once it has been checked."""

from collections import defaultdict
from dataclasses import dataclass, replace
from functools import cached_property
from math import log2

import torch
from torch import Tensor, nn

from tracenorm.runtime.bpda import automatic_bpda
from tracenorm.runtime.devices import images_per_pass, native_bfloat16
from tracenorm.runtime.gradient_check import GradientCheck, cosines
from tracenorm.runtime.isolation import seeded
from tracenorm.runtime.margin_check import hides_margins
from tracenorm.runtime.optimize.cuda_graphs import CudaGraphs
from tracenorm.runtime.optimize.fast_copy import FastCopy
from tracenorm.runtime.runner import Runner
from tracenorm.runtime.traits import ROUNDING, ModelTraits

MOST_BPDA_TRIES = 8
SAME_COSINE = 0.999
"""A gradient this close to one that has failed its check is spared another."""
COPY_DRAWS = 6
COPY_ERRORS = {"bfloat16": 0.03, "float32": 1e-3}
"""How far a copy's margins may lie from the model's, as a share of the logits' spread."""
COPY_COSINE, COPY_CHANGE_ERROR = 0.9, 0.1


@dataclass(frozen=True)
class GradientRoute:
    """The best way to the model's gradients that was found, and what was wrong on the way."""

    bpda: Runner | None = None
    flags: frozenset[str] = frozenset()
    exists: bool = True


class StandIns:
    """`scale` is the size of a typical pixel's change in the ball. The checks are shared by scales close together."""

    def __init__(self, module: nn.Module, traits: ModelTraits, reference: Runner, probes: Tensor, seed: int) -> None:
        self._module, self._traits, self._reference = module, traits, reference
        self._probes, self._seed = probes, seed
        self._routes: dict[tuple[float, bool], GradientRoute] = {}
        self._copies: dict[str, FastCopy | None] = {}
        self._checked: dict[tuple[str, float, bool], Runner | None] = {}
        self._graphs: defaultdict[object, CudaGraphs] = defaultdict(CudaGraphs)

    def gradient_route(self, scale: float, thorough: bool) -> GradientRoute:
        """Unless `thorough`, a gradient that passes the quick check is not looked at further."""
        if (key := (_rounded(scale), thorough)) not in self._routes:
            check = GradientCheck(self._traits, self._probes, key[0], self._seed)
            passed = not thorough and check.passes_quickly(self._reference)
            route = GradientRoute() if passed else self._examined_route(check)
            hidden = thorough and self._hides_margins
            self._routes[key] = replace(route, flags=route.flags | {"hidden_margins"}) if hidden else route
        return self._routes[key]

    @cached_property
    def _hides_margins(self) -> bool:
        return hides_margins(self._reference, self._probes, self._seed)

    def _examined_route(self, check: GradientCheck) -> GradientRoute:
        own = check.of_model(self._reference)
        if own.fault is None:
            return GradientRoute()
        with seeded(self._probes.device, "bpda"):
            guesses = automatic_bpda(self._module, self._probes[:1].to(self._reference.dtype))
        self._traits.state.restore()
        # A gradient that fails its check may still help the search, though it cannot earn trust.
        best, best_cosine = None, max(0, own.cosine) + 0.1
        tried = [check.sample(self._reference)]
        for forward in guesses[:MOST_BPDA_TRIES]:
            runner = replace(self._reference, forward=forward)
            sample = check.sample(runner)
            if any(cosines(sample, earlier).mean() > SAME_COSINE for earlier in tried):
                continue
            tried.append(sample)
            found = check.of_bpda(runner)
            if found.fault is None:
                return GradientRoute(runner, frozenset({own.fault, "bpda"}))
            if found.cosine > best_cosine:
                best, best_cosine = runner, found.cosine
        return GradientRoute(best, frozenset({own.fault}), best is not None or own.fault != "missing_gradients")

    def fast_copy(self, images: Tensor, precision: str, scale: float, differentiated: bool) -> Runner | None:
        """The fastest faithful copy, for images of this size; None if the model itself must serve."""
        if self._reference.dtype != torch.float32 or self._traits.stateful or self._traits.state.tensors:
            return None
        halves = precision == "bfloat16" or (
            precision == "auto" and native_bfloat16(images.device) and self._traits.adapter.kind == "logits"
        )
        for choice in ("bfloat16", "float32") if halves else ("float32",):
            if (key := (choice, _rounded(scale), differentiated)) not in self._checked:
                self._checked[key] = self._checked_copy(*key)
            if (runner := self._checked[key]) is not None:
                return self.graphed(self._sized(runner, images))
        return None

    def exact_copy(self, images: Tensor) -> Runner | None:
        """A CPU's float32 copy, if it differs by rounding alone. It is for a model that has a faithful copy."""
        copy = self.fast_copy(images, "float32", 0, differentiated=False) if images.is_cpu else None
        return None if copy is None or copy.error else copy

    def graphed(self, runner: Runner) -> Runner:
        """The runner with CUDA graphs, on a card that has them. It is for a model that has a faithful copy."""
        if not self._probes.is_cuda or self._traits.random or self._traits.state:
            return runner
        return replace(runner, graphs=self._graphs[runner.forward])

    def refresh(self) -> None:
        """Give the fast copies the model's present weights."""
        if not all(copy.refresh() for copy in filter(None, self._copies.values())):
            for made in (self._copies, self._checked, self._graphs):
                made.clear()

    def _sized(self, runner: Runner, images: Tensor) -> Runner:
        if images.shape[1:] == self._probes.shape[1:]:
            return runner
        assert isinstance(runner.forward, FastCopy)
        widest = runner.forward.widest * images.shape[2:].numel() // self._probes.shape[2:].numel()
        return replace(runner, chunk=images_per_pass(images, widest))

    def _checked_copy(self, precision: str, scale: float, differentiated: bool) -> Runner | None:
        images = self._probes[: 8 if self._probes.shape[2:].numel() <= 64 * 64 else 2]
        try:
            if precision not in self._copies:
                self._copies[precision] = None
                with seeded(images.device, "copy"):
                    self._copies[precision] = FastCopy(self._module, images, precision == "bfloat16")
            if (copy := self._copies[precision]) is None:
                return None
            chunk = images_per_pass(images, copy.widest)
            runner = replace(self._reference, forward=copy, precision=precision, chunk=chunk, exact=False)
            error, spread = self._margin_error(runner, images)
            faithful = error <= COPY_ERRORS[precision] * spread
            faithful = faithful and (not differentiated or self._steps_alike(runner, images[:4], scale))
        except Exception:  # Whatever keeps a model from being copied, the model itself still serves, or raises it.
            return None
        # An accelerator may turn to TF32 only on a larger batch.
        is_exact = images.is_cpu and precision == "float32" and error <= ROUNDING * spread
        return replace(runner, error=0 if is_exact else error) if faithful else None

    def _margin_error(self, copy: Runner, images: Tensor) -> list[float]:
        """The mean error of the copy's margins, and the mean spread of the logits."""

        def looks(runner: Runner) -> Tensor:
            logits = []
            # Other draws than the copy was made from, since it may have frozen one of them.
            for draw in range(COPY_DRAWS if self._traits.random else 1):
                with seeded(images.device, "check", draw):
                    logits.append(runner.logits(images))
            return torch.stack(logits)

        truth = looks(self._reference)
        sizes = self._traits.mismatch(truth, looks(copy)), self._traits.spread(truth)
        return torch.stack([size.mean(1).amax() for size in sizes]).tolist()

    def _steps_alike(self, copy: Runner, images: Tensor, scale: float) -> bool:
        """Whether the copy has the model's gradient, and sees the real change that a step across the ball makes."""
        with seeded(images.device, "check"):
            pairs = self._reference.logits(images).topk(2).indices

        def margin(logits: Tensor, place: slice = slice(None)) -> Tensor:
            return logits.gather(1, pairs[place]).diff()

        def look(runner: Runner, moved: Tensor | None = None) -> tuple[Tensor, Tensor, Tensor]:
            with seeded(images.device, "check"):
                before, gradients = runner.gradients(images, margin)
            moved = (images + scale * gradients[:, 0].sign()).clamp(0, 1) if moved is None else moved
            with seeded(images.device, "check"):
                return gradients[:, 0], moved, margin(runner.logits(moved)) - margin(before)

        gradient, moved, change = look(self._reference)
        copied_gradient, _, copied_change = look(copy, moved)
        aligned = cosines(gradient, copied_gradient).sum() >= COPY_COSINE * cosines(gradient, gradient).sum()
        return bool(aligned & ((copied_change - change).norm() <= COPY_CHANGE_ERROR * change.norm()))


def _rounded(scale: float) -> float:
    return 2.0 ** round(log2(min(max(scale, 1e-9), 0.5)))
