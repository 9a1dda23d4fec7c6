"""From any callable, and whatever it returns, to a module and its (N, classes) logits."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from tracenorm.errors import InputError

Model = Callable[[Tensor], Any]

_SQUASHES = {
    *(torch.sigmoid, Tensor.sigmoid, functional.sigmoid, torch.special.expit),
    *(torch.softmax, Tensor.softmax, functional.softmax, torch.special.softmax),
    *(torch.ops.aten.sigmoid.default, torch.ops.aten.softmax.int),
}


class _Function(nn.Module):
    """It holds the modules that the function uses, so that they too run in eval mode and keep their state."""

    def __init__(self, function: Model) -> None:
        super().__init__()
        self.function = function
        self.used = nn.ModuleList(dict.fromkeys(_modules_of(function)))

    def forward(self, images: Tensor) -> Any:
        return self.function(images)


def _modules_of(value: object, depth: int = 3) -> Iterator[nn.Module]:
    if isinstance(value, nn.Module):
        yield value
        return
    if inspect.isfunction(value):
        names = inspect.getclosurevars(value)
        members = [*names.nonlocals.values(), *names.globals.values(), *(value.__defaults__ or ())]
    elif inspect.ismethod(value):
        members = [value.__self__]
    elif isinstance(value, partial):
        members = [value.func, *value.args, *value.keywords.values()]
    elif isinstance(value, list | tuple):
        members = list(value)
    elif inspect.ismodule(value) or inspect.isclass(value):
        members = []
    else:
        members = list(_named_members(value).values())
    for member in members if depth else ():
        yield from _modules_of(member, depth - 1)


class _FixedBatch(nn.Module):
    """A module that was exported for batches of one size, run on any number of images."""

    def __init__(self, exported: nn.Module, size: int) -> None:
        super().__init__()
        self.exported, self.size = exported, size

    def forward(self, images: Tensor) -> Tensor:
        padded = torch.cat([images, images[:1].expand(-len(images) % self.size, -1, -1, -1)])
        return torch.cat([_scores(self.exported(part), self.size) for part in padded.split(self.size)])[: len(images)]


def as_module(model: Model) -> nn.Module:
    if isinstance(model, torch.export.ExportedProgram):
        model = model.module()
    if isinstance(model, torch.fx.GraphModule):
        example = next((node.meta.get("val") for node in model.graph.nodes if node.op == "placeholder"), None)
        if isinstance(example, Tensor) and isinstance(size := example.shape[0], int):
            return _FixedBatch(model, size)
    if isinstance(model, nn.Module):
        return model
    if not callable(model) or inspect.isclass(model):
        raise InputError(f"The model is a {type(model).__name__}; give a module or a function from images to logits.")
    return _Function(model)


def set_mode(module: nn.Module, training: bool) -> None:
    """As `module.train(training)`, which an exported module refuses: its mode was fixed when it was exported."""
    try:
        module.train(training)
    except NotImplementedError:
        module.training = training
        for child in module.children():
            set_mode(child, training)


class _LastSquash(TorchFunctionMode):
    """Remembers the input and the output of a pass's last sigmoid or softmax."""

    before: Tensor | None = None
    after: Tensor | None = None

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if func in _SQUASHES and args:
            self.before, self.after = args[0], result
        return result


@dataclass(frozen=True)
class Adapter:
    """How to read one model's outputs. They are logits, a sigmoid or softmax of logits, or other probabilities."""

    kind: Literal["logits", "squashed", "probabilities"] = "logits"
    unit: float = 1.0
    """Logits are multiplied by this, if they are too small or too large to compute with."""

    @staticmethod
    def find(module: nn.Module, images: Tensor) -> "Adapter":
        """Look at one pass. The caller sets the model's mode, and guards its state."""
        with torch.no_grad(), _LastSquash() as last:
            outputs = module(images.clone())
        scores = _scores(outputs, len(images))
        # Softmax over another axis than the classes does not keep their order.
        if last.before is not None and last.after is not None and last.after.numel() == scores.numel():
            before, after = last.before.reshape(scores.shape), last.after.reshape(scores.shape)
            keeps_order = scores.gather(1, before.argmax(1, keepdim=True))[:, 0] == scores.amax(1)
            if ((after == scores).all(1) & keeps_order).all():
                return Adapter("squashed")
        within = ((scores >= 0) & (scores <= 1)).all()
        if scores.shape[1] == 1 and within and _may_be_a_probability(module, images):
            raise InputError(
                "The model's one output lies in [0, 1], so it may be a logit or a probability; return two columns, "
                "(0, z) for a logit z or (1 - p, p) for a probability p."
            )
        sums_to_one = (scores.sum(1) - 1).abs().max() < max(1e-4, 4 * torch.finfo(scores.dtype).eps)
        return Adapter("probabilities" if within & sums_to_one else "logits")

    def logits(self, model: Model, images: Tensor) -> Tensor:
        """In float32 or better. Their largest entry is the model's own prediction."""
        if self.kind == "squashed":
            return self._unsquashed(model, images)
        scores = _widened(_scores(model(images), len(images)))
        if self.kind == "probabilities":
            return scores.clamp(min=1e-37).log()
        return _two_or_more(scores if self.unit == 1 else scores * self.unit, 0)

    def _unsquashed(self, model: Model, images: Tensor) -> Tensor:
        """The logits behind the last sigmoid or softmax, whose gradients do not vanish when it saturates."""
        with _LastSquash() as last:
            scores = _scores(model(images), len(images))
        assert last.before is not None
        logits = _two_or_more(_widened(last.before.reshape(scores.shape)) * self.unit, 0)
        # Saturated outputs tie, and the first of them is then the model's prediction.
        predicted = _two_or_more(scores, 0.5).argmax(1, keepdim=True)
        top = logits.detach().amax(1, keepdim=True)
        lift = (top - logits.detach().gather(1, predicted) + 1e-3) * (predicted != logits.argmax(1, keepdim=True))
        return logits.scatter_add(1, predicted, lift)


def _may_be_a_probability(module: nn.Module, images: Tensor) -> bool:
    """Whether the output stays in [0, 1] on extreme images too, and reaches higher than an untrained logit does."""
    stripes = torch.arange(images[0].numel(), device=images.device).view_as(images[0])
    extremes = torch.stack([stripes // width % 2 == side for width in (1, 3, 10, 2**30) for side in (0, 1)])
    with torch.no_grad():
        scores = _scores(module(torch.cat([images, extremes.to(images)])), len(images) + len(extremes))
    return bool(((scores >= 0) & (scores <= 1)).all() & (scores.max() > 0.5))


def _widened(scores: Tensor) -> Tensor:
    return scores.to(torch.promote_types(scores.dtype, torch.float32))


def _two_or_more(scores: Tensor, threshold: float) -> Tensor:
    """A single score stands for class 1, against the threshold for class 0."""
    return functional.pad(scores, (1, 0), value=threshold) if scores.shape[1] == 1 else scores


def _scores(outputs: Any, count: int) -> Tensor:
    """The (count, K) scores among a model's outputs."""
    named = outputs.get("logits") if isinstance(outputs, Mapping) else getattr(outputs, "logits", None)
    outputs = outputs if named is None else named
    if isinstance(outputs, Tensor):
        if (scores := _as_rows(outputs, count)) is not None:
            return scores
        found = f"{outputs.dtype} of shape {tuple(outputs.shape)}"
        raise InputError(f"The model returned {found} for {count} images; return (N, classes) logits as floats.")
    parts = list(_tensors_in(outputs))
    # A lone number beside others is a loss, though for one image it looks like a squeezed logit.
    parts = [part for part in parts if part.ndim] or parts
    candidates = [rows for part in parts if (rows := _as_rows(part, count)) is not None]
    kind = type(outputs).__name__
    if not candidates:
        raise InputError(f"The model returned a {kind} without scores for {count} images; return (N, classes) logits.")
    # Features come after the logits and are wider; auxiliary logits come after them and are as wide.
    widths = [rows.shape[1] for rows in candidates]
    if widths[0] != min(widths):
        raise InputError(
            f"The model returned a {kind} with outputs of widths {widths}, and any may be the logits; "
            "return those alone, as `lambda images: model(images)[1]` does, or under the name `logits`."
        )
    return candidates[0]


def _tensors_in(outputs: Any, depth: int = 2) -> Iterator[Tensor]:
    if isinstance(outputs, Tensor):
        yield outputs
    elif depth:
        for member in outputs if isinstance(outputs, tuple | list) else _named_members(outputs).values():
            yield from _tensors_in(member, depth - 1)


def _named_members(value: object) -> Mapping[str, Any]:
    if isinstance(value, Mapping):
        return value
    return getattr(value, "__dict__", None) or {
        name: getattr(value, name, None) for name in getattr(value, "__slots__", ())
    }


def _as_rows(part: Tensor, count: int) -> Tensor | None:
    """One row for each image, also where the model squeezed an axis of size one or left one in."""
    if not part.is_floating_point():
        return None
    if count == 1 and part.ndim < 2:
        return part.reshape(1, -1)
    if part.ndim and len(part) == count and sum(size > 1 for size in part.shape[1:]) <= 1:
        return part.reshape(count, -1)
    return None
