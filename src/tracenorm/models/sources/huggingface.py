"""The image classifiers of Hugging Face's transformers, with the preprocessing of their image processors.

Each processor reads its settings in its own way, so its effect is measured on a few plain images instead.
"""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np
from PIL import Image
from torch import Tensor, nn

from tracenorm.errors import InputError
from tracenorm.models.architectures.layers import Shape
from tracenorm.models.sources.network import Network, explained


class Classifier(nn.Module):
    """From normalised RGB images to logits. A few models, such as MobileViT, take their channels as BGR."""

    def __init__(self, model: nn.Module, bgr: bool) -> None:
        super().__init__()
        self.model, self.bgr = model, bgr

    def forward(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images.flip(1) if self.bgr else images).logits


def from_huggingface(settings: Mapping[str, Any], shape: Shape, classes: int | None) -> Network:
    with explained("transformers cannot be imported", "pip install 'tracenorm[hf]'"):
        from transformers import AutoConfig, AutoImageProcessor, AutoModelForImageClassification
    name = str(settings["name"])
    remedy = "check the network, and give the name or the folder of an image classifier that needs no code of its own"
    with explained(f"transformers could not load {name}", remedy), _quietly():
        config = AutoConfig.from_pretrained(name, trust_remote_code=False)
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        new_head = classes not in (None, config.num_labels)
        if new_head:
            config.num_labels = classes
        if settings["pretrained"]:
            model, loading = AutoModelForImageClassification.from_pretrained(
                name, config=config, trust_remote_code=False, ignore_mismatched_sizes=new_head, output_loading_info=True
            )
            # transformers fills what is missing with random numbers, which only training can put right.
            if loading["missing_keys"] and not settings["training"]:
                raise InputError(
                    f"{name} has no weights for {min(loading['missing_keys'])}; give a trained classifier."
                )
        else:
            model = AutoModelForImageClassification.from_config(config, trust_remote_code=False)
    with explained(f"The image processor of {name} cannot be followed", "wrap the model in a model.factory"):
        statistics, bgr = _statistics(processor)
        preprocessing = statistics | _geometry(processor)
    labels = tuple(config.id2label[index] for index in range(config.num_labels))
    return Network(Classifier(model, bgr), preprocessing, () if labels[0] == "LABEL_0" else (labels,))


@contextmanager
def _quietly() -> Iterator[None]:
    """Without the table of missing weights and the bar for reading them, which a job would show several times."""
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def _processed(processor: Any, image: Image.Image) -> np.ndarray:
    return processor(images=image, return_tensors="pt")["pixel_values"][0].double().numpy()


def _statistics(processor: Any) -> tuple[dict[str, Any], bool]:
    """The mean and std of (x - mean) / std for R, G and B, and whether the processor then reverses the channels."""
    black, white, red = (
        _processed(processor, Image.new("RGB", (512, 512), colour)).mean((1, 2)) for colour in ("black", "white", "red")
    )
    bgr = bool((red - black).argmax() == 2)
    std = 1 / (white - black)
    order = -1 if bgr else 1
    return {"mean": (-black * std).round(6)[::order].tolist(), "std": std.round(6)[::order].tolist()}, bgr


def _geometry(processor: Any) -> dict[str, Any]:
    """How large a square comes out, from the middle of a wide image, tells how the image was scaled."""
    height, width = _processed(processor, Image.new("RGB", (512, 512))).shape[1:]
    # Two greys, so that an interpolation's overshoot is not clipped.
    image = Image.new("RGB", (1024, 512), (64, 64, 64))
    image.paste((192, 192, 192), (384, 128, 640, 384))
    levels = _processed(processor, image)[0]
    row, column = len(levels) // 2, levels.shape[1] // 2
    square = (levels - levels[0, 0]) / (levels[row, column] - levels[0, 0])
    tall, wide = square[:, column].sum(), square[row].sum()
    # A processor that wraps timm's transforms names its interpolation; the others number it as Pillow does.
    named = getattr(processor, "data_config", {}).get("interpolation")
    return {
        "size": [height, width],
        "crop": min(1.0, height / round(2 * tall)),
        "crop_mode": "center" if abs(wide / tall - 1) < 0.05 else "squash",
        "interpolation": named or Image.Resampling(processor.resample).name.lower(),
    }
