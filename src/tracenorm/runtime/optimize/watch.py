"""What one watched pass tells about a model: which batch norms can be folded, its last layer and its width."""

from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from itertools import chain
from typing import Any, NamedTuple

from torch import Tensor, nn
from torch.nn.functional import batch_norm
from torch.overrides import TorchFunctionMode


class Norm(NamedTuple):
    """One call of batch norm with fixed statistics."""

    inputs: Tensor
    mean: Tensor
    variance: Tensor
    weight: Tensor | None
    bias: Tensor | None
    eps: float

    @property
    def state(self) -> list[Tensor]:
        return [each for each in (self.mean, self.variance, self.weight, self.bias) if each is not None]

    def detached(self) -> "Norm":
        """With the same memory, which it keeps when this one is neutralised."""
        return Norm._make(each.detach() if isinstance(each, Tensor) else each for each in self)

    def folded(self, weight: Tensor, bias: Tensor | None) -> tuple[Tensor, Tensor]:
        """The weight and bias of a convolution that does this batch norm's work too."""
        scale = (self.variance + self.eps).rsqrt()
        scale = scale if self.weight is None else scale * self.weight
        shift = (-self.mean if bias is None else bias - self.mean) * scale
        return weight * scale.view(-1, 1, 1, 1), shift if self.bias is None else shift + self.bias

    def neutralise(self) -> None:
        """Make it the identity, for any pass that does not skip it. The model's own memory is not written."""
        for each, value in ((self.mean, 0), (self.variance, 1 - self.eps), (self.weight, 1), (self.bias, 0)):
            if each is not None:
                each.data = each.new_full(each.shape, value)


class _Calls(TorchFunctionMode):
    """Counts the calls that compute from each tensor. A shortcut may read a convolution before its batch norm."""

    def __init__(self) -> None:
        super().__init__()
        self.read: list[Tensor] = []  # Held, so that no id is used twice.
        self.norms: list[Norm] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        result = func(*args, **kwargs)
        if func is Tensor.__setitem__ or any(True for _ in _tensors([result])):
            self.read += _tensors([*args, *kwargs.values()])
        if func is batch_norm and not kwargs["training"]:
            self.norms.append(Norm(args[0], args[1], args[2], kwargs["weight"], kwargs["bias"], kwargs["eps"]))
        return result


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def has_hooks(layer: nn.Module) -> bool:
    """Hooks may change a gradient and leave the logits alone, so a hooked layer stays as it is."""
    return bool(layer._forward_hooks or layer._forward_pre_hooks or layer._backward_hooks or layer._backward_pre_hooks)


def watch(model: nn.Module, images: Tensor) -> tuple[dict[nn.Module, Norm], nn.Module | None, int]:
    """The convolutions that feed a batch norm and nothing else, the last linear layer, and the widest output."""
    outputs: list[tuple[Any, Tensor]] = []
    with ExitStack() as hooks:
        for layer in model.modules():
            if type(layer) in (nn.Conv2d, nn.Linear):
                hooks.enter_context(layer.register_forward_hook(lambda m, _, output: outputs.append((m, output))))
        with _Calls() as calls:
            model(images.clone())
    uses, reads = Counter(layer for layer, _ in outputs), Counter(map(id, calls.read))
    makers = {id(output): layer for layer, output in outputs if type(layer) is nn.Conv2d and uses[layer] == 1}
    own = {id(each) for each in chain(model.parameters(), model.buffers())}
    folds: dict[nn.Module, Norm] = {
        makers[id(norm.inputs)]: norm
        for norm in calls.norms
        if id(norm.inputs) in makers and reads[id(norm.inputs)] == 1
        if all(id(each) in own and reads[id(each)] == 1 for each in norm.state)
    }
    head = outputs[-1][0] if outputs and type(outputs[-1][0]) is nn.Linear else None
    widths = (values.numel() for values in (*(output for _, output in outputs), *(norm.inputs for norm in calls.norms)))
    return folds, head, max(widths, default=0)
