"""Fitting published weights to a network: wrappers may differ, but no learned tensor may be missing or left over."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import product, takewhile
from typing import Any

from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.models.saved import Saved

_WRAPPERS = {"module", "_orig_mod"}  # added by DataParallel and torch.compile
_STATISTICS = {"mu": "mean", "mean": "mean", "sigma": "std", "std": "std"}
_UNUSED = ("sub_block1",)  # TRADES' wide ResNet saves this block and never runs it


def find_weights(saved: Saved, key: str | None = None, ignore: Sequence[str] = ()) -> dict[str, Any]:
    """The one state dict in the file, without the tensors under the names in `ignore`."""
    found = dict(_state_dicts(saved.content))
    if key is None and "state_dict" in found:
        key = "state_dict"
    elif key is None and len(found) == 1:
        key = next(iter(found))
    if not found:
        raise InputError(f"{saved.path} holds no state dict; save one with torch.save(model.state_dict(), path).")
    if key not in found:
        raise InputError(f"{saved.path} holds the state dicts {_some(found)}; choose one with model.weights_key=NAME.")
    dropped = [f".{name.strip('.')}." for name in (*_UNUSED, *ignore)]
    return {name: value for name, value in found[key].items() if not any(part in f".{name}." for part in dropped)}


def _state_dicts(content: Mapping[Any, Any], path: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
    # Not tensors alone: a quantised layer packs its weights in a tuple, and any layer may keep extra state.
    entries = {name: value for name, value in content.items() if isinstance(name, str) and _is_state(name, value)}
    if any(_holds_a_matrix(value) for value in entries.values()):
        yield ".".join(path), entries
    for name, value in content.items():
        # Optimisers number their entries, so their moments are not taken for weights.
        if isinstance(name, str) and name not in entries and isinstance(value, Mapping) and len(path) < 3:
            yield from _state_dicts(value, (*path, name))


def _is_state(name: str, value: Any) -> bool:
    return isinstance(value, Tensor) or "_packed_params." in name or name.endswith("_extra_state")


def _holds_a_matrix(value: Any) -> bool:
    return any(isinstance(part, Tensor) and part.ndim > 1 for part in (value if isinstance(value, tuple) else [value]))


def align(network: nn.Module, weights: Mapping[str, Any]) -> dict[str, str]:
    """Map the network's keys to the file's, setting aside the prefix that wrappers have added on either side."""
    own = {_plain(key): key for key in network.state_dict()}
    theirs = {_plain(key): key for key in weights}

    def pairs(outer: str, inner: str) -> dict[str, str]:
        renamed = {inner + name.removeprefix(outer): key for name, key in theirs.items() if name.startswith(outer)}
        return {own[name]: key for name, key in renamed.items() if name in own}

    # Those of one key in the middle, so that a stray tensor outside the prefix is reported alone.
    outers = _prefixes([list(theirs)[len(theirs) // 2]] if theirs else [])
    inners = _prefixes(_plain(name) for name, _ in network.named_parameters() if not _is_statistic(name))
    return max((pairs(outer, inner) for outer, inner in product(outers, inners)), key=len)


def load_weights(network: nn.Module, weights: Mapping[str, Any], origin: object) -> dict[str, list[float]]:
    """Load strictly. Returns the `mean` and `std` that the file holds beside the network's own tensors, if any."""
    state, pairs = network.state_dict(), align(network, weights)
    used, parameters = set(pairs.values()), dict(network.named_parameters())
    tensors = {key: value for key, value in weights.items() if isinstance(value, Tensor)}
    spare = [key for key in tensors if key not in used and not key.endswith("num_batches_tracked")]
    statistics = {_STATISTICS[_leaf(key)]: key for key in spare if _is_statistic(key)}
    if len(statistics) != 2:
        statistics = {}
    faults = {
        "missing": [key for key in _learned(network) if key not in pairs],
        "unexpected": [key for key in spare if key not in statistics.values()],
        "wrong shape": [
            f"{key} is {tuple(weights[key].shape)} for {tuple(state[own].shape)}"
            for own, key in pairs.items()
            if own in parameters and weights[key].shape != state[own].shape
        ],
    }
    if any(faults.values()):
        report = "; ".join(f"{fault}: {_some(keys)}" for fault, keys in faults.items() if keys)
        raise InputError(
            f"{origin} does not fit the model ({report}); check the model's settings and the data, "
            "or list unused keys in model.ignore_keys."
        )
    if broken := [
        key for key in used & tensors.keys() if tensors[key].is_floating_point() and tensors[key].isnan().any()
    ]:
        raise InputError(f"{origin} holds NaN in {_some(sorted(broken))}; use a checkpoint from before it diverged.")
    # The network's own dict keeps the version metadata that layers read while they load.
    state.update({own: weights[key] for own, key in pairs.items()})
    try:  # Buffers are left to their layers: a quantisation observer takes its size from the file.
        network.load_state_dict(state)
    except RuntimeError as error:
        detail = " ".join(str(error).split("\n\t")[1:2]) or str(error)
        raise InputError(f"{origin} does not fit the model ({detail.strip()}); check the model's settings.") from None
    return {name: weights[key].flatten().tolist() for name, key in statistics.items()}


def _learned(network: nn.Module) -> list[str]:
    """The keys that a file must give: all but the constants of normalising layers, which the code supplies."""
    parameters = dict(network.named_parameters())
    body = _prefixes(name for name in parameters if not _is_statistic(name))[-1]
    aliases = dict(network.named_parameters(remove_duplicate=False)).keys() - parameters.keys()

    def is_constant(key: str) -> bool:
        if key in parameters:
            return _is_statistic(key) and not parameters[key].requires_grad
        return _is_statistic(key) or not (key.startswith(body) or _leaf(key).startswith("running_"))

    keys = (key for key, value in network.state_dict().items() if isinstance(value, Tensor | tuple))
    return [key for key in keys if not (is_constant(key) or key in aliases or key.endswith("num_batches_tracked"))]


def _prefixes(keys: Iterable[str]) -> list[str]:
    """Every dotted prefix that all the keys share, from the empty one up."""
    levels = zip(*(key.split(".")[:-1] for key in keys), strict=False)
    shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
    return ["".join(f"{part}." for part in shared[:count]) for count in range(len(shared) + 1)]


def _plain(key: str) -> str:
    return ".".join(part for part in key.split(".") if part not in _WRAPPERS)


def _leaf(key: str) -> str:
    return key.rpartition(".")[2].strip("_")


def _is_statistic(key: str) -> bool:
    return _leaf(key) in _STATISTICS


def _some(names: Iterable[str]) -> str:
    listed = list(names)
    return ", ".join(listed[:4]) + (f" and {len(listed) - 4} more" if len(listed) > 4 else "")
