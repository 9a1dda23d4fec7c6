from copy import deepcopy

import pytest
import torch
from pytorch_lightning import Trainer
from torch import nn
from torch.nn import functional as F

from tracenorm.attacks import FGSM, PGD, DeepFool, FWNucl, PGDNucl
from tracenorm.errors import InputError
from tracenorm.models.menet import MENet
from tracenorm.runtime import native_bfloat16
from tracenorm.training import NFGSM, Adversarial, Defense, Optimization, Trades, moving_average, speed_up

QUIET = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
DEFENSES = {
    "standard": Defense,
    "madry": lambda model: Adversarial(model, [PGD(0.1, 2)]),
    "folded": lambda model: Adversarial(model, [PGD(0.1, 2, precision="bfloat16")]),
    "menet": lambda model: Adversarial(nn.Sequential(MENet(), model), [PGD(0.1, 2)]),
    "trades": lambda model: Trades(model, [PGD(0.1, 2)]),
    "awp": lambda model: Adversarial(model, [PGD(0.1, 2)], weight_perturbation=0.01),
    "nfgsm": lambda model: NFGSM(model, [PGD(0.1, 2)]),
    "union": lambda model: Adversarial(model, [PGD(0.1, 2), FWNucl(1, 2)]),
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"))]


@pytest.fixture
def batch():
    torch.manual_seed(0)
    return 0.4 + 0.2 * torch.rand(16, 1, 6, 6), torch.arange(16) % 2


@pytest.fixture
def linear(batch):
    return nn.Sequential(nn.Flatten(), nn.Linear(36, 2))


def uphill(linear, labels):
    """The gradient of the wrong class's lead."""
    return ((linear[1].weight[1] - linear[1].weight[0]) * (1 - 2 * labels[:, None])).view(-1, 1, 6, 6).detach()


def small_cnn():
    return nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Flatten(), nn.Linear(64, 2))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", DEFENSES)
def test_every_weight_gets_a_gradient_under_a_caching_autocast(name, device, batch):
    model = small_cnn()
    speed_up(model, (1, 6, 6), torch.device(device))
    module = DEFENSES[name](model)
    with torch.autocast(device, torch.bfloat16, cache_enabled=True):
        loss = module.loss(*(part.to(device) for part in batch))
    assert all(weight.grad is None for weight in model.parameters())
    loss.backward()
    assert all(weight.grad is not None for weight in model.parameters()) and model[0].weight.grad.any()
    # The attack's passes leave batch norm's statistics alone.
    assert model[1].training and model[1].num_batches_tracked == (2 if name == "trades" else 1)


def test_madry_loss_is_the_closed_form_worst_case(batch, linear):
    images, labels = batch
    worst = F.cross_entropy(linear(images + 0.1 * uphill(linear, labels).sign()), labels)
    torch.testing.assert_close(Adversarial(linear, [PGD(0.1, 7)]).loss(images, labels), worst)


@pytest.mark.parametrize(("progress", "radius"), [(0.1, 0.025), (0.2, 0.05), (0.4, 0.1), (0.9, 0.1)])
def test_the_radius_warms_up_and_validation_stays_at_full_size(batch, linear, progress, radius):
    module = Adversarial(linear, [PGD(0.1, 4, step_size=0.05)], warmup=0.4)
    module.progress = progress
    assert (module.examples(*batch) - batch[0]).abs().max() == pytest.approx(radius, abs=1e-6)
    assert module.warmed(module.attacks[0]).step_size == pytest.approx(radius / 2)
    assert module.validation[0].eps == 0.1


@pytest.mark.parametrize("kind", [Adversarial, Trades, NFGSM])
def test_weight_perturbation_takes_the_smoothed_loss_and_its_gradient_at_moved_weights(batch, linear, kind):
    def loss_and_gradient(model, **settings):
        module = kind(model, [PGD(0.1, 3)], label_smoothing=0.2, **settings)
        module.examples = lambda images, _: images.flip(3)
        loss = module.loss(*batch)
        return loss, torch.autograd.grad(loss, model[1].weight)[0]

    plain, gradient = loss_and_gradient(linear)
    if kind is not Trades:
        log_probabilities = linear(batch[0].flip(3)).log_softmax(1)
        torch.testing.assert_close(plain, -((0.8 * F.one_hot(batch[1]) + 0.1) * log_probabilities).sum(1).mean())
    before, moved = linear[1].weight.detach().clone(), deepcopy(linear)
    moved[1].weight.data += 0.05 * before.norm() * gradient / gradient.norm()
    perturbed = loss_and_gradient(linear, weight_perturbation=0.05)
    torch.testing.assert_close(perturbed, loss_and_gradient(moved))
    assert perturbed[0] > plain and torch.equal(linear[1].weight, before)


def test_stretch_widens_only_the_training_radius_of_its_norm(batch, linear):
    attacks = [PGD(0.01, 3), PGD(0.02, 3, norm="l2")]
    defence = Adversarial(linear, attacks, warmup=0, stretch={"Linf": 1.5, "nuclear": 2})
    linf, l2 = (defence.examples(*batch) - batch[0]).flatten(1).tensor_split(2)
    assert (linf.abs().max().item(), l2.norm(dim=1).max().item()) == pytest.approx((0.015, 0.02), rel=1e-3)
    assert [attack.eps for attack in (*defence.validation, *defence.audits)] == [0.01, 0.02] * 2
    with pytest.raises(InputError, match=r"nuklear.* is unknown"):
        Adversarial(linear, attacks, stretch={"nuklear": 1.5})


def test_attacks_share_a_batch(batch, linear):
    images, labels = batch
    module = Adversarial(linear, [FGSM(0.1), PGDNucl(0.2, 10)])
    first, second = (module.examples(images, labels) - images).split(8)
    torch.testing.assert_close(first, 0.1 * uphill(linear, labels[:8]).sign())
    torch.testing.assert_close(torch.linalg.matrix_norm(second, "nuc"), torch.full((8, 1), 0.2), atol=1e-3, rtol=0)
    assert module.examples(images[:1], labels[:1]).shape == (1, 1, 6, 6)


@pytest.mark.parametrize("start", ["zero", "random"])
def test_trades_ends_on_a_maximiser_of_the_divergence_whatever_the_labels(batch, linear, start):
    images, labels = batch
    module = Trades(linear, [PGD(0.1, 7, start=start)], beta=3)
    torch.manual_seed(1)
    examples = module.examples(images, labels)
    # With two classes the divergence grows with the change of the margin, in either direction.
    change = ((examples - images) * uphill(linear, labels)).sum((1, 2, 3))
    torch.testing.assert_close(change.abs(), 0.1 * uphill(linear, labels).abs().sum((1, 2, 3)))
    assert change.min() < 0 < change.max()

    clean, attacked = linear(images).double().softmax(1), linear(examples).double().softmax(1)
    expected = (-clean[range(16), labels].log() + 3 * (clean * (clean / attacked).log()).sum(1)).mean()
    torch.manual_seed(1)
    gradients = (torch.autograd.grad(loss, linear[1].weight) for loss in (module.loss(images, labels), expected))
    torch.testing.assert_close(*gradients)


def test_nfgsm_steps_from_wide_noise_without_projecting(batch, linear):
    images, labels = batch
    noise = NFGSM(linear, [PGD(0.1, precision="float32")]).examples(images, labels) - images
    noise -= 0.1 * uphill(linear, labels).sign()
    assert 0.19 < noise.max() <= 0.2 + 1e-6 and -0.2 - 1e-6 <= noise.min() < -0.19


@pytest.mark.parametrize(
    ("build", "named"),
    [
        (lambda model: NFGSM(model, [PGDNucl(1)]), "Linf"),
        (lambda model: Trades(model, [DeepFool()]), "PGD"),
        (lambda model: Adversarial(model, [PGD(0.1)], warmup=5), "warmup"),
        (lambda model: Adversarial(model, [PGD(0.1)], label_smoothing=10), "label_smoothing"),
        (lambda model: Adversarial(model, [PGD(0.1)], weight_perturbation=-1), "weight_perturbation"),
        (lambda model: Optimization(name="lion"), "lion"),
        (lambda model: Optimization(lr=-1), "lr"),
        (lambda model: moving_average(1.0), "averaging"),
    ],
)
def test_bad_settings_are_named(linear, build, named):
    with pytest.raises(InputError, match=named):
        build(linear)


def test_validation_counts_what_withstands_every_attack(batch, linear):
    images, labels = batch[0], linear(batch[0]).argmax(1)
    margins, slope = linear(images).diff().abs().flatten(), uphill(linear, labels)[0, 0]
    low, high = (float(margins.quantile(share)) for share in (0.25, 0.75))
    attacks = [PGD(low / slope.abs().sum().item()), FWNucl(high / torch.linalg.matrix_norm(slope, 2).item())]
    batches = [(images[:11], labels[:11]), (images[11:], labels[11:])]
    for validation, expected in ((attacks[:1], 0.75), (attacks, 0.25), (attacks[::-1], 0.25)):
        module = Defense(linear, validation=validation)
        [logged] = Trainer(accelerator="cpu", **QUIET).validate(module, iter(batches), verbose=False)
        assert logged == {"val/accuracy": 1, "val/robust_accuracy": expected} and module.score == expected


def test_several_negligible_attacks_leave_a_random_model_its_accuracy():
    class Coin(nn.Linear):
        def forward(self, images):
            return super().forward(images.flatten(1)) / 1000 + torch.randn(len(images), 2)

    module = Defense(Coin(4, 2), validation=[FGSM(1e-6, seed=seed) for seed in range(4)])
    batches = [(torch.rand(400, 1, 2, 2), torch.zeros(400, dtype=torch.long))]
    Trainer(accelerator="cpu", **QUIET).validate(module, iter(batches), verbose=False)
    assert module.score == pytest.approx(0.5, abs=0.08)


@pytest.mark.parametrize(
    ("schedule", "shares"),
    [("triangle", [0.25, 0.75, 0.9375, 0.0625]), ("steps", [1, 1, 1, 0.01]), ("constant", [1, 1, 1, 1])],
)
def test_learning_rates(linear, schedule, shares):
    scheduler, rates = Optimization("sgd", 2.0, schedule=schedule).build(linear.parameters(), 10, fused=True), []
    for _ in range(10):
        rates += scheduler.get_last_lr()
        scheduler.optimizer.step()
        scheduler.step()
    assert [*rates[:3], rates[-1]] == pytest.approx([2 * share for share in shares])


def test_averaging_is_the_moving_average_of_the_steps(batch):
    class Recording(Defense):
        def on_train_batch_end(self, *_):
            steps.append(self.model[0].weight.detach().clone())

    steps, model = [], small_cnn()
    trainer = Trainer(accelerator="cpu", max_epochs=1, limit_val_batches=0, callbacks=[moving_average(0.3)], **QUIET)
    trainer.fit(Recording(model, Optimization(lr=0.1)), torch.utils.data.DataLoader([batch] * 5, batch_size=None))
    expected = steps[0]
    for decay, step in zip((2 / 11, 3 / 12, 0.3, 0.3), steps[1:], strict=True):
        expected = decay * expected + (1 - decay) * step
    torch.testing.assert_close(model[0].weight, expected)


def test_speed_up_gives_way_to_what_a_model_cannot_take():
    class Picky(nn.Conv2d):
        def forward(self, images):
            return torch.fft.rfft(super().forward(images).view(len(images), -1)).abs()

    plain, picky, cpu = nn.Conv2d(3, 4, 3), Picky(3, 4, 3), torch.device("cpu")
    assert speed_up(plain, (3, 6, 6), cpu) == ("bf16-mixed" if native_bfloat16(cpu) else "32-true")
    assert plain.weight.is_contiguous(memory_format=torch.channels_last) and plain.training
    precision = speed_up(picky, (3, 6, 6), cpu)
    with torch.autocast("cpu", torch.bfloat16, enabled=precision == "bf16-mixed"):
        picky(torch.rand(2, 3, 6, 6)).sum().backward()
    assert picky.weight.is_contiguous()


def test_a_narrow_strided_shortcut_keeps_its_layout_and_gets_its_true_gradient():
    model, images = nn.Sequential(nn.Conv2d(3, 6, 3), nn.Conv2d(6, 12, 1, stride=2)), torch.rand(98, 3, 34, 34)
    exact = deepcopy(model).double()
    speed_up(model, (3, 34, 34), torch.device("cpu"))
    assert model[0].weight.is_contiguous()
    for network, inputs in ((model, images), (exact, images.double())):
        network(inputs).square().mean().backward()
    torch.testing.assert_close(model[1].weight.grad, exact[1].weight.grad.float(), atol=1e-5, rtol=1e-3)
