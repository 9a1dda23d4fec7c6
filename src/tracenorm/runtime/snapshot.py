"""A record of all that a pass could change in a model, so that it can be put back."""

from collections import deque
from copy import copy
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.lazy import LazyModuleMixin

_CONTAINERS = (dict, list, deque, set)
_HOLDERS = (nn.Module, torch.optim.Optimizer, SimpleNamespace)
_TORCHS_OWN = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}
_ARRAY_TYPES = (np.float32, np.float64, np.int32, np.int64, np.uint8, np.bool_)


@dataclass
class Snapshot:
    """Each container and tensor beside a copy of what it held, and each weight beside its gradient."""

    containers: list[tuple[Any, Any]] = field(default_factory=list)
    tensors: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    gradients: list[tuple[Tensor, Tensor | None]] = field(default_factory=list)

    @staticmethod
    def of(model: nn.Module, weights: bool) -> "Snapshot":
        """Without `weights`, parameters and batch norm's statistics are left out, which saves most of the copying."""
        snapshot, seen = Snapshot(), set()
        waiting: list[Any] = list(model.modules())
        # An object from the same package as a layer may be part of the model; a trainer or a logger is not.
        packages = set(map(_package, waiting)) - {"torch", "tracenorm"}
        while waiting:
            value = waiting.pop()
            if id(value) not in seen:
                seen.add(id(value))
                waiting += snapshot._record(value, weights, packages)
        return snapshot

    def _record(self, value: Any, weights: bool, packages: set[str]) -> list[Any]:
        """Copy one value, and return what it holds."""
        if isinstance(value, np.ndarray) and value.dtype in _ARRAY_TYPES and value.flags.carray:
            value = torch.from_numpy(value)
        if isinstance(value, Tensor):
            return self._record_tensor(value) if weights or not isinstance(value, nn.Parameter) else []
        # A lazy layer's first pass completes it for good.
        if isinstance(value, LazyModuleMixin) or (isinstance(value, _BatchNorm) and not weights):
            return []
        if isinstance(value, torch.jit.ScriptModule):
            return [*value.parameters(recurse=False), *value.buffers(recurse=False)]
        if isinstance(value, _CONTAINERS):
            self.containers.append((value, copy(value)))
        if isinstance(value, (*_CONTAINERS, tuple)):
            return _members(value)
        if isinstance(value, _HOLDERS) or (_package(value) in packages and type(getattr(value, "__dict__", 0)) is dict):
            self.containers.append((vars(value), dict(vars(value))))
            return [member for name, member in vars(value).items() if name not in _TORCHS_OWN]
        return []

    def _record_tensor(self, value: Tensor) -> list[Any]:
        if value.layout == torch.strided and not (value.is_quantized or value.is_meta or value.is_inference()):
            self.tensors.append((value, value.detach().clone()))
        if not isinstance(value, nn.Parameter):
            return []
        self.gradients.append((value, value.grad))
        return [value.grad]

    def changed(self) -> "Snapshot":
        """The part that differs now."""
        containers = [(now, then) for now, then in self.containers if not _holds_the_same(now, then)]
        tensors = [(now, then) for now, then in self.tensors if now.shape != then.shape]
        others = [(now, then) for now, then in self.tensors if now.shape == then.shape]
        for device in {now.device for now, _ in others}:
            pairs = [(now, then) for now, then in others if now.device == device]
            differs = torch.stack([(now != then).any() for now, then in pairs]).tolist()
            suspects = (pair for pair, different in zip(pairs, differs, strict=True) if different)
            tensors += [pair for pair in suspects if not torch.allclose(*pair, rtol=0, atol=0, equal_nan=True)]
        return Snapshot(
            containers, tensors, [(weight, then) for weight, then in self.gradients if weight.grad is not then]
        )

    def restore(self) -> None:
        for now, then in self.containers:
            now.clear()
            (now.update if isinstance(now, dict | set) else now.extend)(then)
        for now, then in self.tensors:
            if now.shape == then.shape:
                now.data.copy_(then)
            else:
                now.data = then.clone()
        for weight, gradient in self.gradients:
            weight.grad = gradient

    def __add__(self, other: "Snapshot") -> "Snapshot":
        return Snapshot(
            self.containers + other.containers, self.tensors + other.tensors, self.gradients + other.gradients
        )

    def __bool__(self) -> bool:
        return bool(self.containers or self.tensors or self.gradients)


def _package(value: object) -> str:
    return str(type(value).__module__).partition(".")[0]


def _members(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _holds_the_same(now: Any, then: Any) -> bool:
    return len(now) == len(then) and all(a is b for a, b in zip(_members(now), _members(then), strict=True))
