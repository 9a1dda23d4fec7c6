"""A model's passes as CUDA graphs. On a small batch, launching the kernels takes longer than running them."""

import warnings
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import torch
from torch import Tensor

EAGER_PASSES = 2
"""A graph costs about three passes to make, so a shape gets one only once it has come this often."""


class CudaGraphs:
    """For a model that is deterministic and keeps no state, and whose weights stay where they are in memory."""

    def __init__(self) -> None:
        self._graphs: dict[Hashable, _Graph] = {}
        self._seen: Counter[Hashable] = Counter()
        self._pool = torch.cuda.graph_pool_handle()
        self._usable = True

    def call(self, function: Callable[..., Tensor], variant: Hashable, inputs: Sequence[Tensor]) -> Tensor:
        """As `function(*inputs)`, which only the first input's gradient may pass. `variant` tells functions apart.

        The graphs share their memory, so the backward pass must come before the next call.
        """
        key = variant, inputs[0].requires_grad, *(each.shape for each in inputs)
        self._seen[key] += 1
        if key not in self._graphs and self._usable and self._seen[key] > EAGER_PASSES:
            with _side_stream(inputs[0].device):
                self._usable = not _host_waits(function, inputs)
                if self._usable:
                    self._graphs[key] = _Graph(function, inputs, self._pool)
        return _Replay.apply(self._graphs[key], *inputs) if key in self._graphs else function(*inputs)


class _Graph:
    """Unlike torch's `make_graphed_callables`, it spares the allocator's cache and allows many backward passes."""

    def __init__(self, function: Callable[..., Tensor], inputs: Sequence[Tensor], pool: Any) -> None:
        self.inputs = [each.detach().clone() for each in inputs]
        leaf = self.inputs[0].detach().requires_grad_(inputs[0].requires_grad)
        with _capturing(pool) as self.forward:
            outputs = function(leaf.clone(), *self.inputs[1:])
        self.outputs, self.output_gradient = outputs.detach(), torch.empty_like(outputs)
        if leaf.requires_grad:
            with _capturing(pool) as self.backward:
                (self.gradient,) = torch.autograd.grad(outputs, leaf, self.output_gradient, retain_graph=True)


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graph: _Graph, *inputs: Tensor) -> Tensor:
        context.graph = graph
        for fixed, given in zip(graph.inputs, inputs, strict=True):
            fixed.copy_(given)
        graph.forward.replay()
        return graph.outputs.clone()

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        graph = context.graph
        graph.output_gradient.copy_(gradient)
        graph.backward.replay()
        return None, graph.gradient.clone(), *[None] * (len(graph.inputs) - 1)


def _host_waits(function: Callable[..., Tensor], inputs: Sequence[Tensor]) -> bool:
    """Whether a pass reads a value, as control flow does. No graph can hold that, and a failed capture does harm."""
    leaf, mode = inputs[0].detach().requires_grad_(inputs[0].requires_grad), torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(record=True, action="always") as caught:
        torch.cuda.set_sync_debug_mode("warn")
        try:
            outputs = function(leaf.clone(), *inputs[1:])
            if leaf.requires_grad:
                torch.autograd.grad(outputs, leaf, torch.ones_like(outputs))
        finally:
            torch.cuda.set_sync_debug_mode(mode)
    return any("called a synchronizing" in str(warning.message) for warning in caught or ())


@contextmanager
def _capturing(pool: Any) -> Iterator[torch.cuda.CUDAGraph]:
    graph = torch.cuda.CUDAGraph()
    # Other threads, such as a loader's, may go on using the card.
    graph.capture_begin(pool, capture_error_mode="thread_local")
    try:
        yield graph
    finally:
        graph.capture_end()


@contextmanager
def _side_stream(device: torch.device) -> Iterator[None]:
    """CUDA does not capture the default stream."""
    main, side = torch.cuda.current_stream(device), _stream_of(device)
    side.wait_stream(main)
    try:
        with torch.cuda.stream(side):
            yield
    finally:
        main.wait_stream(side)


@cache
def _stream_of(device: torch.device) -> torch.cuda.Stream:
    """Always the same one, since cuBLAS keeps a workspace for each."""
    return torch.cuda.Stream(device)
