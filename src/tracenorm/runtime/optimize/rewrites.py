"""The calls that a fast copy answers in its own way, whichever layer or function makes them."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import batch_norm, scaled_dot_product_attention
from torch.overrides import TorchFunctionMode

MOST_TOKENS = 1024
"""Beyond this, keeping the attention matrices for the backward pass takes too much memory."""


class Rewrites(TorchFunctionMode):
    """`folded` holds the running means of the batch norms whose work a convolution has taken over."""

    def __init__(self, folded: Sequence[Tensor]) -> None:
        super().__init__()
        self._folded = {id(mean): mean for mean in folded}

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is batch_norm and id(args[1]) in self._folded:
            return args[0]
        # Many models flatten with `view`, which refuses channels-last tensors.
        if func is Tensor.view and not args[0].is_contiguous() and not isinstance(args[-1], torch.dtype):
            func = Tensor.reshape
        if func is scaled_dot_product_attention and _is_plain_attention(args, kwargs):
            query, key, value = args
            scale = query.shape[-1] ** -0.5 if kwargs.get("scale") is None else kwargs["scale"]
            return (query * scale @ key.mT).softmax(-1) @ value
        return func(*args, **kwargs)


def _is_plain_attention(args: Sequence[Any], kwargs: dict[str, Any]) -> bool:
    """On a CPU, two products differentiate several times faster than the fused bfloat16 kernel."""
    unmasked = len(args) == 3 and kwargs.get("attn_mask") is None
    plain = unmasked and not any(kwargs.get(option) for option in ("dropout_p", "is_causal", "enable_gqa"))
    return plain and args[1].is_cpu and args[1].shape[-2] <= MOST_TOKENS
