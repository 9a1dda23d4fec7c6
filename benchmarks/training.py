"""Each defence's training steps beside a plain loop, and data loading beside torchvision."""

import logging
from collections.abc import Callable, Iterator
from copy import deepcopy
from functools import partial

import numpy as np
import torch
import torchattacks
from PIL import Image
from pytorch_lightning import Trainer
from torch import Tensor, nn
from torch.nn.functional import cross_entropy, kl_div
from torch.utils.data import DataLoader
from torchvision import transforms
from torchvision.datasets.folder import default_loader

import tracenorm as tn
from benchmarks import inputs
from benchmarks.data import photo_labels, photos, unpacked
from benchmarks.inputs import DEVICE, RESNET18, SMALLCNN
from benchmarks.menet import PlainLayer
from benchmarks.peers import PEERS
from benchmarks.timing import FLOAT32, OURS, Line, Row, race
from tracenorm.data import prepare
from tracenorm.data.module import ImageDataModule
from tracenorm.models.architectures import ARCHITECTURES
from tracenorm.models.menet import MENet
from tracenorm.runtime import native_bfloat16
from tracenorm.training import NFGSM, Adversarial, Defense, Optimization, Trades, speed_up

Batches = list[tuple[Tensor, Tensor]]
Loss = Callable[[nn.Module, Tensor, Tensor], Tensor]
EPS, RATE = 8 / 255, 1e-3


def fit(build: Callable[..., Defense], model: nn.Module, batches: Batches, precision: str) -> nn.Module:
    logging.getLogger("pytorch_lightning").setLevel(logging.ERROR)
    model = deepcopy(model)
    fastest = speed_up(model, batches[0][0].shape[1:], DEVICE)
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar", "enable_model_summary"), False)
    trainer = Trainer(max_epochs=1, devices=1, precision=fastest if precision == "auto" else "32-true", **quiet)
    module = build(model, precision, optimization=Optimization("adam", RATE, schedule="constant"))
    trainer.fit(module, DataLoader(batches, batch_size=None))
    return model.to(DEVICE)


def plain_loop(loss: Loss, model: nn.Module, batches: Batches) -> nn.Module:
    model = deepcopy(model)
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    for images, labels in batches:
        optimizer.zero_grad()
        loss(model, images, labels).backward()
        optimizer.step()
    return model


def art_loop(model: nn.Module, batches: Batches) -> nn.Module:
    from art.defences.trainer import AdversarialTrainerMadryPGD
    from art.estimators.classification import PyTorchClassifier

    model = deepcopy(model)
    images, labels = (torch.cat(part).numpy(force=True) for part in zip(*batches, strict=True))
    optimizer = torch.optim.Adam(model.parameters(), RATE)
    classifier = PyTorchClassifier(model, nn.CrossEntropyLoss(), images.shape[1:], 10, optimizer, clip_values=(0, 1))
    trainer = AdversarialTrainerMadryPGD(classifier, 1, len(batches[0][0]), EPS, EPS / 4, max_iter=7)
    trainer.fit(images, np.eye(10)[labels])
    return model


def on_examples(name: str, eps: float, steps: int) -> Loss:
    def loss(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
        examples = next(iter(PEERS[name].values()))(model.eval(), images, labels, eps, steps)
        return cross_entropy(model.train()(examples), labels)

    return loss


def plain_union(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    losses = (on_examples("PGD", EPS, 8), on_examples("PGDnucl", 1, 8))
    return sum(loss(model, *half) for loss, *half in zip(losses, images.chunk(2), labels.chunk(2), strict=True)) / 2


def plain_trades(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    examples = torchattacks.TPGD(model, EPS, EPS / 4, 10)(images)
    clean, attacked = model(images).log_softmax(1), model(examples).log_softmax(1)
    return cross_entropy(clean, labels) + 6 * kl_div(attacked, clean, reduction="batchmean", log_target=True)


def plain_nfgsm(model: nn.Module, images: Tensor, labels: Tensor) -> Tensor:
    noisy = (images + torch.empty_like(images).uniform_(-2 * EPS, 2 * EPS)).clamp(0, 1)
    return on_examples("FGSM", EPS, 1)(model, noisy, labels)


def against(kind: type[Adversarial], *attacks: Callable[..., tn.Attack]) -> Callable[..., Defense]:
    return lambda model, precision, **shared: kind(model, [a(precision=precision) for a in attacks], warmup=0, **shared)


LINF, NUCLEAR = partial(tn.PGD, EPS), partial(tn.PGDNucl, 1, 8, start="random")
DEFENCES: dict[str, tuple[Callable[..., Defense], Loss]] = {
    "Madry": (against(Adversarial, partial(LINF, 7)), on_examples("PGD", EPS, 7)),
    "Standard": (lambda model, _, **shared: Defense(model, **shared), lambda m, x, y: cross_entropy(m(x), y)),
    "ME-Net": (
        lambda model, _, **shared: Defense(nn.Sequential(MENet(), model), **shared),
        lambda model, images, labels: cross_entropy(model(PlainLayer()(images)), labels),
    ),
    "TRADES": (against(Trades, partial(LINF, 10)), plain_trades),
    "N-FGSM": (against(NFGSM, LINF), plain_nfgsm),
    "Nuclear": (against(Adversarial, NUCLEAR), on_examples("PGDnucl", 1, 8)),
    "Union": (against(Adversarial, partial(LINF, 8), NUCLEAR), plain_union),
}


def _batches(victim: inputs.Victim, steps: int, size: int) -> Batches:
    return list(zip(*(part.split(size) for part in victim.images(steps * size)), strict=True))


def _sides(build: Callable[..., Defense], loss: Loss, model: nn.Module, batches: Batches) -> dict[str, Callable]:
    precisions = {OURS: "auto"} | ({FLOAT32: "float32"} if native_bfloat16(DEVICE) else {})
    sides = {name: partial(fit, build, model, batches, precision) for name, precision in precisions.items()}
    return sides | {"plain loop": partial(plain_loop, loss, model, batches)}


def steps_row(name: str, width: int, steps: int) -> Row:
    def run() -> Line:
        model, batches = ARCHITECTURES["resnet18"]((3, 32, 32), 10, width).to(DEVICE), _batches(RESNET18, steps, 128)
        sides = _sides(*DEFENCES[name], model, batches)
        sides |= {"ART": partial(art_loop, model, batches)} if name == "Madry" else {}
        return Line(f"{name} training", f"ResNet-18 of width {width}, {steps} x 128", race(sides, lambda _: {}))

    return f"{name} training", run


def epoch_row(eps: float = 0.1) -> Row:
    def run() -> Line:
        torch.manual_seed(0)
        model, batches = ARCHITECTURES["smallcnn"]((1, 28, 28), 10).to(DEVICE), _batches(SMALLCNN, 60, 64)
        unseen = [part[-1000:] for part in SMALLCNN.images(10_000)]
        sides = _sides(against(Adversarial, partial(tn.PGD, eps, 7)), on_examples("PGD", eps, 7), model, batches)
        runs = race(
            sides, lambda found: {"strength": 100 * float(tn.PGD(eps, 5)(found, *unseen).success.float().mean())}
        )
        return Line(f"Madry epoch at {eps}", "SmallCNN, 60 x 64", runs, "robust error")

    return "Madry epoch", run


def _drain(batches: Iterator) -> None:
    for _ in batches:
        pass


def augmentation_row() -> Row:
    def run() -> Line:
        config = {"name": "cifar10", "path": unpacked() / "cifar10.npz", "augment": {"shift": 4, "flip": True}}
        data = prepare({"name": "lenet"}, config | {"val_fraction": 0.8}, training=True)[1]
        arrays = np.load(config["path"])["x_train"][:10_000]
        steps = transforms.Compose(
            [Image.fromarray, transforms.RandomCrop(32, 4), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
        )
        plain = DataLoader(arrays, 128, shuffle=True, collate_fn=lambda batch: torch.stack(list(map(steps, batch))))
        sides = {OURS: lambda: _drain(ImageDataModule(data).train_dataloader()), "torchvision": partial(_drain, plain)}
        return Line("Loading with augmentation", "CIFAR-10, 10000", race(sides, lambda _: {}))

    return "Loading arrays", run


def folder_row() -> Row:
    def run() -> Line:
        folder = prepare({"source": "timm", "name": "resnet18.a1_in1k"}, {"name": "folder", "path": photos()})[1].test
        resize = transforms.Resize(235, transforms.InterpolationMode.BICUBIC)
        steps = transforms.Compose([default_loader, resize, transforms.CenterCrop(224), transforms.ToTensor()])
        plain = DataLoader(list(photo_labels()), 25, collate_fn=lambda paths: torch.stack(list(map(steps, paths))))
        sides = {OURS: lambda: _drain(map(folder.read, folder.chunks(size=25))), "torchvision": partial(_drain, plain)}
        return Line("Loading a folder", "Photos, 100", race(sides, lambda _: {}))

    return "Loading a folder", run


def quick() -> Iterator[Row]:
    yield steps_row("Madry", 32, 3)


def full() -> Iterator[Row]:
    yield from quick()
    yield epoch_row()
    for name, steps in (("Standard", 10), ("ME-Net", 10), ("N-FGSM", 6), ("TRADES", 2), ("Nuclear", 2), ("Union", 2)):
        yield steps_row(name, 16, steps)
    yield augmentation_row()
    yield folder_row()
