"""The manual's pictures of perturbations, on one photo and one digit."""

import argparse
from collections.abc import Iterator, Sequence
from math import ceil, inf
from pathlib import Path

import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch.nn.functional import avg_pool2d

import tracenorm as tn
from benchmarks.inputs import IMAGENET, SMALLCNN, Victim

IMAGES = Path(__file__).parents[1] / "docs/images"
PHOTO, DIGIT = 0, 4
Panel = tuple[str, Tensor]


def _perturbation(victim: Victim, attack: tn.Attack) -> Tensor:
    image, label = victim.images_at([PHOTO])
    delta = (attack(victim.model(), image, label).images - image)[0]
    # A few extreme pixels would leave the rest grey.
    return (0.5 + delta / (2 * delta[delta != 0].abs().quantile(0.99))).clamp(0, 1)


def _bands(images: Tensor) -> Tensor:
    return (avg_pool2d(images.mean(1), 9, 1, 4, count_include_pad=False) * 3).long()


def sets() -> Iterator[Panel]:
    balls = {
        "Linf": ("linf", 4 / 255),
        "L2": ("l2", 3),
        "L1": ("l1", 10),
        "nuclear, each channel": ("nuclear", 5),
        "nuclear, summed": (tn.NuclearBall("summed"), 10),
        "nuclear, stacked": (tn.NuclearBall("stacked"), 10),
        "Schatten-1.5": (tn.SchattenBall(1.5), 3),
        "Schatten-inf": (tn.SchattenBall(inf), 0.2),
        "32 x 32 groups": (tn.GroupBall(32), 10),
        "weighted by variance": (tn.GroupBall(32, weights="variance"), 3),
        "overlapping groups": (tn.GroupBall(64, stride=32), 10),
        "two rectangles": (tn.GroupBall([(40, 30, 90, 70), (110, 110, 70, 90)]), 10),
        "segments": (tn.GroupBall(_bands), 10),
        "(2, S(1)) groups": (tn.GroupBall(32, r=2), 3),
        "a tenth of the groups": (tn.GroupBall(32, fraction=0.1), 10),
        "(inf, S(1)) groups": (tn.GroupBall(32, r=inf), 0.5),
    }
    for name, (ball, eps) in balls.items():
        yield name, _perturbation(IMAGENET, tn.FWNucl(eps, 20, "harmonic", norm=ball, early_stop=False))
    disc = torch.cartesian_prod(*[torch.arange(224.0) - 112] * 2).norm(dim=1).view(224, 224) < 70
    yield "nuclear, in a mask", _perturbation(IMAGENET, tn.FWNucl(5, 20, "harmonic", mask=disc, early_stop=False))


def transfer() -> Iterator[Panel]:
    for name in ("resnet18.a1_in1k", "densenet121.tv_in1k", "efficientnet_b0.ra_in1k"):
        victim = Victim(name, f"timm:{name}", "photos", 0)
        yield name.split(".")[0], _perturbation(victim, tn.FWNucl(5, 20, "paper", early_stop=False))


def draw(panels: Sequence[Panel], path: Path) -> None:
    across = min(6, len(panels))
    down = ceil(len(panels) / across)
    figure = Figure((1.7 * across, 1.9 * down), layout="constrained")
    for number, (title, picture) in enumerate(panels, 1):
        axes = figure.add_subplot(down, across, number)
        axes.imshow(picture.permute(1, 2, 0).numpy(force=True))
        axes.set_title(title, fontsize=9)
        axes.set_axis_off()
    figure.savefig(path, dpi=130, pil_kwargs={"quality": 85})


def draw_norms(path: Path) -> None:
    """The smallest fooling change of one digit in three norms."""
    image, label = SMALLCNN.images_at([DIGIT])
    figure = Figure((7, 5.4), layout="constrained")
    rows = figure.subplots(3, 4, width_ratios=(1, 1, 1, 1.3))
    for (clean, attacked, change, spectrum), norm in zip(rows, ("Linf", "L2", "nuclear"), strict=True):
        result = tn.MinNorm(norm=norm.lower())(SMALLCNN.model(), image, label)
        before, after = image[0, 0].cpu(), result.images[0, 0].cpu()
        clean.imshow(before, "gray", vmin=0, vmax=1)
        attacked.imshow(after, "gray", vmin=0, vmax=1)
        change.imshow(after - before, "RdBu_r", vmin=-1, vmax=1)
        spectrum.bar(range(1, 29), torch.linalg.svdvals(after - before))
        titles = (
            f"clean: {int(label)}",
            f"attacked: {int(SMALLCNN.model()(result.images).argmax())}",
            f"change of {norm} {float(result.distance):.2f}",
            "its singular values",
        )
        for axes, title in zip((clean, attacked, change, spectrum), titles, strict=True):
            axes.set_title(title, fontsize=9)
        for axes in (clean, attacked, change):
            axes.set(xticks=[], yticks=[])
    figure.savefig(path, dpi=110)


if __name__ == "__main__":
    pictures = {"sets": sets, "transfer": transfer}
    parser = argparse.ArgumentParser(prog="python -m benchmarks.pictures", description=__doc__)
    parser.add_argument("picture", choices=[*pictures, "nuclear"])
    if (chosen := parser.parse_args().picture) == "nuclear":
        draw_norms(IMAGES / "nuclear.png")
    else:
        draw([("clean", IMAGENET.images_at([PHOTO])[0][0]), *pictures[chosen]()], IMAGES / f"{chosen}.jpg")
