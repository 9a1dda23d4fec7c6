"""What a few passes tell about a model."""

from dataclasses import dataclass, replace
from math import ceil, log

import torch
from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.geometry import Noise
from tracenorm.runtime.adapter import Adapter
from tracenorm.runtime.isolation import next_draws, owns_generator, seeded
from tracenorm.runtime.runner import Runner
from tracenorm.runtime.snapshot import Snapshot

ORDINARY_SPREADS = 1e-2, 1e6
"""Logits that lie closer together or further apart are read in units of a power of 1,000."""
ROUNDING = 1e-5
"""The share of the logits' spread by which float32 may move a margin."""
RARE_DRAWS = 256
"""How many outputs of a model that draws random numbers must agree before it counts as deterministic."""


@dataclass(frozen=True)
class ModelTraits:
    adapter: Adapter
    state: Snapshot
    """What a pass changes in the model."""
    live: Tensor
    """The classes that are not masked by a huge negative logit."""
    purifiers: tuple[nn.Module, ...] = ()
    """The layers that say `is_purifier`: they rebuild the image, and their published gradient is the identity."""
    random: bool = False
    stateful: bool = False
    """Whether what a pass leaves behind would change the next one's outputs."""
    batch_dependent: bool = False
    constant: bool = False

    @property
    def flags(self) -> set[str]:
        found = {name for name in ("random", "stateful", "batch_dependent") if getattr(self, name)}
        return found if self.adapter.kind == "logits" else found | {"probabilities"}

    def spread(self, logits: Tensor) -> Tensor:
        """From the lowest live logit to the highest: a scale that no shift or mask of the logits changes."""
        gaps = logits.amax(-1, keepdim=True) - logits
        return gaps.masked_fill(~self.live, 0).nan_to_num(0, 0, 0).amax(-1)

    def rounding_error(self, logits: Tensor) -> Tensor:
        """How far another batch or kernel may move a margin."""
        return ROUNDING * self.spread(logits) + 2 * torch.finfo(logits.dtype).eps * logits.amax(-1).abs()

    def mismatch(self, logits: Tensor, others: Tensor) -> Tensor:
        """For each image, the most that any margin differs between two sets of logits."""
        live = self.live & (logits != -torch.inf)
        change = others - logits
        return change.masked_fill(~live, -torch.inf).amax(-1) - change.masked_fill(~live, torch.inf).amin(-1)


def find_traits(module: nn.Module, runner: Runner, images: Tensor, seed: int, rescale: bool) -> ModelTraits:
    """Run an image beside another, beside noise and alone. The model is in eval mode, and is left as it was."""
    device, first = images.device, images[:1]
    noise = Noise(torch.tensor([seed % 2**31], device=device)).uniform(*images.shape[1:]).to(images)
    pair, beside_noise = torch.cat([first, images[1:2] if len(images) > 1 else 1 - first]), torch.cat([first, noise])

    snapshot = Snapshot.of(module, weights=True)
    try:
        with seeded(device, "traits", seed):
            adapter = Adapter.find(module, beside_noise.to(runner.dtype))
        runner = replace(runner, adapter=adapter)
        with seeded(device, "traits", seed):
            after_a_pass = runner.logits(pair)
    finally:
        state = snapshot.changed()
        state.restore()
    runner = replace(runner, state=state)

    def look(batch: Tensor) -> Tensor:
        with seeded(device, "traits", seed):
            return runner.logits(batch)

    logits, logits_beside_noise = look(pair) if state else after_a_pass, look(beside_noise)
    seen = torch.cat([logits, logits_beside_noise[1:]])
    if not seen[0].amax().isfinite():
        raise InputError("The model returns NaN on clean images; check its weights and its normalisation.")
    seen = seen.where(seen.amax(1, keepdim=True).isfinite(), seen[:1])  # Noise may lie outside the model's domain.
    purifiers = tuple(layer for layer in module.modules() if getattr(type(layer), "is_purifier", False))
    traits = ModelTraits(adapter, state, _live_classes(seen), purifiers)
    traits = replace(traits, random=_is_random(module, runner, traits, pair, logits))

    # A random model's draws differ between batch sizes.
    others = logits_beside_noise[:1] if traits.random else torch.cat([logits_beside_noise[:1], _alone(runner, first)])
    stateful, batch_dependent, constant, spread = torch.stack(
        [
            (traits.mismatch(logits, after_a_pass) > traits.rounding_error(logits)).any(),
            _first_differs(runner, traits, seen, others),
            (traits.mismatch(logits[:1], seen) == 0).all(),
            traits.spread(seen).amax(),
        ]
    ).tolist()
    repeats = not (traits.random and owns_generator(module))  # No seed reaches a generator of the model's own.
    return replace(
        traits,
        adapter=replace(adapter, unit=_unit(spread) if rescale and adapter.kind != "probabilities" else 1),
        stateful=repeats and bool(stateful),
        batch_dependent=repeats and bool(batch_dependent),
        constant=bool(constant),
    )


def depends_on_batch(runner: Runner, traits: ModelTraits, first: Tensor, logits: Tensor) -> bool:
    """Whether the `first` image of the batch that gave these logits gets others when it is run alone."""
    return bool(_first_differs(runner, traits, logits, _alone(runner, first)))


def _first_differs(runner: Runner, traits: ModelTraits, logits: Tensor, others: Tensor) -> Tensor:
    """By more than the rounding, which changes with the batch size."""
    coarse = 100 * traits.rounding_error(logits).nan_to_num(0, 0, 0).amax()
    coarse += 8 * torch.finfo(runner.dtype).eps * (logits[0].amax().abs() + traits.spread(logits[0]))
    return ~(traits.mismatch(logits[:1], others) <= coarse).all()


def _alone(runner: Runner, image: Tensor) -> Tensor:
    try:
        with seeded(image.device, "alone"):
            return runner.logits(image)
    except ValueError as error:  # Batch statistics of a single value do not exist.
        if "more than 1 value per channel" not in str(error):
            raise
        raise InputError("The model uses batch statistics, so it cannot judge one image; freeze them.") from error


def _live_classes(logits: Tensor) -> Tensor:
    """A masked class lies below the top by far more than it moves from image to image."""
    gaps = logits.amax(1, keepdim=True) - logits
    nearest, furthest = gaps.aminmax(dim=0)
    return nearest.isfinite() & (nearest <= 100 * (furthest - nearest) + 100 * nearest.sort().values[1])


def _is_random(module: nn.Module, runner: Runner, traits: ModelTraits, images: Tensor, logits: Tensor) -> bool:
    def differs(first: Tensor, second: Tensor) -> bool:
        return bool((traits.mismatch(first, second) > traits.rounding_error(first)).any())

    device = images.device
    with seeded(device, "other draws"):
        untouched = next_draws(device)
    with seeded(device, "other draws"):
        if differs(logits, runner.logits(images)):
            return True
        if next_draws(device) == untouched and not owns_generator(module):
            return False
        # It draws numbers, but they may change the output only rarely.
        images = images.repeat(2, 1, 1, 1)
        first = runner.logits(images)
        return any(differs(first, runner.logits(images)) for _ in range(RARE_DRAWS // len(images)))


def _unit(spread: float) -> float:
    """The power of 1,000 that brings a tiny or a huge spread into [0.1, 100)."""
    smallest, largest = ORDINARY_SPREADS
    return 1.0 if spread == 0 or smallest <= spread <= largest else 1000.0 ** min(12, ceil(log(0.1 / spread, 1000)))
