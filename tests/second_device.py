"""Accelerators imitated on a CPU: Apple's device, TF32 convolutions, and a count of the host's waits."""

from collections import Counter
from contextlib import contextmanager
from unittest.mock import patch

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

CPU, MPS = torch.device("cpu"), torch.device("mps", 0)
TAKE_BOTH_DEVICES = {"copy_", "__set__", "_has_compatible_shallow_copy_type", "expand_as", "view_as", "__deepcopy__"}
TAKE_BOTH_DEVICES |= {"grad"}
TAKE_CPU_INDICES = {"__getitem__", "__setitem__", "index_put", "index_put_"}
WAITS = {"_local_scalar_dense", "is_nonzero", "equal", "allclose", "nonzero", "masked_select", "bincount", "_unique2"}
WAITS |= {"unique_dim", "unique_consecutive", "_linalg_eigh", "_linalg_svd", "_linalg_check_errors"}


def tensors(tree):
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]


def is_marked(tensor):
    return getattr(tensor.untyped_storage(), "on_mps", False)


class AppleDevice(TorchFunctionMode):
    """A CPU tensor is on "mps" if its storage is marked. It then refuses float64, NumPy and CPU operands."""

    def __torch_function__(self, func, types, args=(), kwargs=None):
        name = func.__self__.__name__ if func.__name__ == "__get__" else func.__name__
        kwargs, inputs = dict(kwargs or {}), tensors((args, kwargs))
        on_mps = any(map(is_marked, inputs))
        if on_mps and name in ("device", "is_cpu", "is_mps"):
            return {"device": MPS, "is_cpu": False, "is_mps": True}[name]
        if on_mps and name in ("numpy", "__array__") and not kwargs.get("force"):
            raise TypeError("NumPy cannot read a tensor on mps.")
        wanted, args = self.destination(name, args, kwargs)
        if wanted is not None:
            on_mps = torch.device(wanted).type == "mps"
        elif name in TAKE_BOTH_DEVICES or (name in TAKE_CPU_INDICES and is_marked(inputs[0])):
            on_mps = is_marked(inputs[0])
        elif on_mps and any(each.ndim and not is_marked(each) for each in inputs):
            raise RuntimeError(f"{name} mixes mps and cpu.")
        result = func(*args, **kwargs)
        if wanted is not None and inputs and result is inputs[0] and is_marked(result) != on_mps:
            result = result.clone()
        for each in tensors(result) if on_mps else ():
            if each.dtype == torch.float64:
                raise TypeError(f"{name} makes float64 on mps.")
            each.untyped_storage().on_mps = True
        return result

    @staticmethod
    def destination(name, args, kwargs):
        """The device that a call names, if any. The call itself is pointed at the CPU."""
        wanted = CPU if name == "cpu" else kwargs.get("device")
        if name in ("to", "type_as") and len(args) > 1 and isinstance(args[1], Tensor):
            wanted = MPS if is_marked(args[1]) else CPU
        elif name == "to" and len(args) > 1 and isinstance(args[1], str | torch.device):
            wanted, args = args[1], (args[0], CPU, *args[2:])
        if wanted is not None and "device" in kwargs and name != "_parse_to":
            kwargs["device"] = CPU
        return wanted, args


class CpuGenerator(torch.Generator):
    def __new__(cls, device="cpu"):
        return super().__new__(cls)


@contextmanager
def apple_device():
    """Yields the simulated device. Move the model and the images to it inside the block."""
    states = {"get_rng_state": lambda *_: torch.get_rng_state(), "set_rng_state": lambda s, *_: torch.set_rng_state(s)}
    with patch.multiple(torch.mps, **states), patch("torch.Generator", CpuGenerator), AppleDevice():
        yield MPS


class BeforeEachKernel(TorchDispatchMode):
    def __init__(self, change):
        super().__init__()
        self.change = change

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        return func(*self.change(func.overloadpacket.__name__, args), **(kwargs or {}))


def tf32():
    """While cuDNN may use TF32, convolutions on several images keep 10 bits of their operands' mantissas."""

    def rounded(name, args):
        operands = {"convolution": 2, "conv2d": 2, "convolution_backward": 3}.get(name, 0)
        allowed = torch.backends.cudnn.conv.fp32_precision == "tf32"
        if not (operands and allowed and len(args[0]) > 1 and args[0].dtype == torch.float32):
            return args
        bits = ((each.view(torch.int32) + 0x1000) & ~0x1FFF for each in args[:operands])
        return (*(each.view(torch.float32) for each in bits), *args[operands:])

    return BeforeEachKernel(rounded)


@contextmanager
def host_waits():
    """Yields a Counter, by name, of the operations at which the host would wait for a GPU."""
    waits, tolist = Counter(), Tensor.tolist

    def counted(name, args):
        if name in WAITS:
            waits[name] += 1
        elif name == "index" or (name in ("index_put", "index_put_", "_index_put_impl_") and args[2].ndim):
            waits["mask"] += sum(index is not None and index.dtype == torch.bool for index in args[1])
        return args

    def counted_tolist(tensor):
        waits["tolist"] += 1
        with torch._C.DisableTorchFunction():  # The simulated device would call this again.
            return tolist(tensor)

    with patch.object(Tensor, "tolist", counted_tolist), BeforeEachKernel(counted):
        yield waits
