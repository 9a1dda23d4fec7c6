"""Defences that train on adversarial examples."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div

from tracenorm.attacks import FGSM, Attack
from tracenorm.attacks.gradient import Restarted
from tracenorm.errors import InputError, non_negative
from tracenorm.geometry import as_ball
from tracenorm.runtime import ReferenceModel, native_bfloat16
from tracenorm.runtime.isolation import evaluating
from tracenorm.training.module import Defense
from tracenorm.training.validation import short_autos
from tracenorm.training.weight_perturbation import worst_weights

COPY_BATCHES = 50
"""The fast copy takes the new weights at every batch, and is made and checked anew after this many."""


class Adversarial(Defense):
    """Cross-entropy on adversarial examples alone (Madry et al. 2018). It also takes the arguments of `Defense`.

    Args:
        attacks: They share each batch evenly. They also validate, at their full radius, and a short `Auto` audits them.
        warmup: The share of training over which the radius grows from zero. Without it, a short run collapses to a
            constant prediction.
        weight_perturbation: After the warm-up, each step is taken at weights that were moved uphill by this share of
            each layer's norm (Wu, Xia and Wang 2020). It costs one more training pass.
        stretch: Factors by norm, as in {"nuclear": 1.15}, by which the training radius exceeds the one that validates.
            They make up for what a short attack misses.
    """

    def __init__(
        self,
        model: nn.Module,
        attacks: Sequence[Attack],
        warmup: float = 0.3,
        weight_perturbation: float = 0.0,
        stretch: Mapping[str, float] | None = None,
        **shared: Any,
    ) -> None:
        super().__init__(model, **shared)
        self.attacks, self.warmup = attacks, non_negative("warmup", warmup)
        self.weight_perturbation = non_negative("weight_perturbation", weight_perturbation)
        if not isinstance(stretch, Mapping | None):
            raise InputError(f"stretch={stretch} names no norm; give factors by norm, as in {{nuclear:1.15}}.")
        own = {attack.describe()["norm"] for attack in attacks}
        self.stretch = {
            norm if norm in own else as_ball(norm).name: non_negative("stretch", factor)
            for norm, factor in (stretch or {}).items()
        }
        if not self.validation:
            self.validation, self.audits = attacks, short_autos(attacks)
        self.attacked = ReferenceModel(model)
        """What the attacks know of the model, kept from batch to batch."""
        if self.warmup > 1:
            raise InputError(f"warmup={warmup} is a share of the training; give a number from 0 to 1.")
        if self.weight_perturbation and any(isinstance(part, torch.jit.ScriptModule) for part in model.modules()):
            raise InputError("Weight perturbation cannot reach into TorchScript; train the model before scripting it.")

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        if batch_idx % COPY_BATCHES == 0:
            self.attacked = ReferenceModel(self.model)

    def loss(self, images: Tensor, labels: Tensor) -> Tensor:
        examples = self.examples(images, labels)

        def at(weights: Any) -> Tensor:
            return self.objective(partial(self, weights=weights), images, examples, labels)

        if self.weight_perturbation and self.progress >= self.warmup:
            return at(worst_weights(self.model, at, self.weight_perturbation))
        return self.objective(self, images, examples, labels)

    def objective(self, logits: Callable[[Tensor], Tensor], images: Tensor, examples: Tensor, labels: Tensor) -> Tensor:
        return cross_entropy(logits(examples), labels, label_smoothing=self.label_smoothing)

    def examples(self, images: Tensor, labels: Tensor) -> Tensor:
        """Attack the batch, each attack on its share."""
        self.attacked.weights_changed()
        count = len(self.attacks)
        shares = zip(self.attacks, images.tensor_split(count), labels.tensor_split(count), strict=True)
        return torch.cat([self.perturb(self.warmed(attack), *share) for attack, *share in shares if len(share[0])])

    def perturb(self, attack: Attack, images: Tensor, labels: Tensor) -> Tensor:
        return attack.perturb(self.attacked, images, labels)

    def warmed(self, attack: Attack) -> Attack:
        """The attack with its radius and step stretched, and scaled to this point of the warm-up."""
        scale = min(1, self.progress / self.warmup) if self.warmup else 1
        scale *= self.stretch.get(attack.describe()["norm"], 1)
        if scale == 1:
            return attack
        lengths = {name: getattr(attack, name, None) for name in ("eps", "step_size")}
        return replace(attack, **{name: length * scale for name, length in lengths.items() if length})


class NFGSM(Adversarial):
    """One FGSM step from noise of twice the radius, never projected back to the ball (de Jorge et al. 2022).

    The attacks give the radius, and validate: only many steps reveal a model that overfits to one.
    """

    def __init__(self, model: nn.Module, attacks: Sequence[Attack], **shared: Any) -> None:
        super().__init__(model, attacks, **shared)
        if not all(isinstance(a, Attack) and a.describe()["norm"] == "linf" and a.eps is not None for a in attacks):
            raise InputError("N-FGSM needs an Linf radius; train on other sets with defense=madry.")

    def perturb(self, attack: Attack, images: Tensor, labels: Tensor) -> Tensor:
        noise = torch.empty_like(images).uniform_(-2 * attack.eps, 2 * attack.eps)
        # A training step need not be exact, unlike the single step of an evaluation.
        fast = attack.precision == "auto" and native_bfloat16(images.device)
        step = FGSM(attack.eps, precision="bfloat16" if fast else attack.precision)
        return step.perturb(self.attacked, (images + noise).clamp(0, 1), labels)


class Trades(Adversarial):
    """The clean cross-entropy, plus the KL divergence between the clean and the attacked prediction (Zhang et al.
    2019).

    The attack maximises that divergence.

    Args:
        beta: The weight of the divergence.
    """

    def __init__(self, model: nn.Module, attacks: Sequence[Attack], beta: float = 6.0, **shared: Any) -> None:
        super().__init__(model, attacks, **shared)
        self.beta = non_negative("beta", beta)
        if not all(isinstance(attack, Restarted) for attack in attacks):
            raise InputError("TRADES searches with PGD or FWNucl; train with other attacks under defense=madry.")
        # Cross-entropy against fixed probabilities has the divergence's gradient.
        self.attacks = [replace(attack, loss="cross_entropy") for attack in attacks]

    def objective(self, logits: Callable[[Tensor], Tensor], images: Tensor, examples: Tensor, labels: Tensor) -> Tensor:
        clean, attacked = (logits(batch).float().log_softmax(1) for batch in (images, examples))
        divergence = kl_div(attacked, clean, reduction="batchmean", log_target=True)
        return cross_entropy(clean, labels, label_smoothing=self.label_smoothing) + self.beta * divergence

    def perturb(self, attack: Attack, images: Tensor, labels: Tensor) -> Tensor:
        with evaluating(self.model, images.device):
            # The divergence has no gradient at x' = x; the jitter lets an attack start there.
            clean = self((images + 1e-3 * torch.randn_like(images)).clamp(0, 1)).softmax(1)
        return attack.perturb(self.attacked, images, clean)
