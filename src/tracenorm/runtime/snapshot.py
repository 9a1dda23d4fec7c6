"""A record of all that a pass could change in a model, so that it can be put back."""

from collections import deque
from copy import copy
from dataclasses import dataclass, field
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.nn.modules.lazy import LazyModuleMixin

_CONTAINERS = (dict, list, deque, set)
_HOLDERS = (nn.Module, torch.optim.Optimizer, SimpleNamespace)
_TORCHS_OWN = vars(nn.Module()).keys() - {"_parameters", "_buffers", "_modules"}


@dataclass
class Snapshot:
    """Each container and tensor, beside a copy of what it held."""

    containers: list[tuple[Any, Any]] = field(default_factory=list)
    tensors: list[tuple[Tensor, Tensor]] = field(default_factory=list)

    @staticmethod
    def of(model: nn.Module, weights: bool) -> "Snapshot":
        """Without `weights`, parameters and batch norm's statistics are left out, which saves most of the copying."""
        snapshot, seen = Snapshot(), set()
        waiting: list[Any] = list(model.modules())
        while waiting:
            value = waiting.pop()
            if id(value) not in seen:
                seen.add(id(value))
                waiting += snapshot._record(value, weights)
        return snapshot

    def _record(self, value: Any, weights: bool) -> list[Any]:
        """Copy one value, and return what it holds."""
        if isinstance(value, Tensor):
            is_plain = value.layout == torch.strided and not value.is_quantized and not value.is_inference()
            if is_plain and (weights or not isinstance(value, nn.Parameter)):
                self.tensors.append((value, value.detach().clone()))
            return []
        # A lazy layer's first pass completes it for good.
        if isinstance(value, LazyModuleMixin) or (isinstance(value, _BatchNorm) and not weights):
            return []
        if isinstance(value, torch.jit.ScriptModule):
            return [*value.parameters(recurse=False), *value.buffers(recurse=False)]
        if isinstance(value, _HOLDERS):
            self.containers.append((vars(value), dict(vars(value))))
            return [member for name, member in vars(value).items() if name not in _TORCHS_OWN]
        if isinstance(value, _CONTAINERS):
            self.containers.append((value, copy(value)))
        return _members(value) if isinstance(value, (*_CONTAINERS, tuple)) else []

    def changed(self) -> "Snapshot":
        """The part that differs now."""
        containers = [(now, then) for now, then in self.containers if not _holds_the_same(now, then)]
        resized = [(now, then) for now, then in self.tensors if now.shape != then.shape]
        others = [(now, then) for now, then in self.tensors if now.shape == then.shape]
        for device in {now.device for now, _ in others}:
            pairs = [(now, then) for now, then in others if now.device == device]
            differs = torch.stack([(now != then).any() for now, then in pairs]).tolist()
            resized += [pair for pair, different in zip(pairs, differs, strict=True) if different]
        return Snapshot(containers, resized)

    def restore(self) -> None:
        for now, then in self.containers:
            now.clear()
            (now.update if isinstance(now, dict | set) else now.extend)(then)
        for now, then in self.tensors:
            if now.shape == then.shape:
                now.data.copy_(then)
            else:
                now.data = then.clone()

    def __bool__(self) -> bool:
        return bool(self.containers or self.tensors)


def _members(container: Any) -> list[Any]:
    return list(container.values() if isinstance(container, dict) else container)


def _holds_the_same(now: Any, then: Any) -> bool:
    return len(now) == len(then) and all(a is b for a, b in zip(_members(now), _members(then), strict=True))
