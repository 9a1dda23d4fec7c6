"""What the command line makes of other people's weights and of the user's own factories."""

import random
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from second_device import apple_device
from torch import nn

import tracenorm
from tracenorm.cli import attack, train
from tracenorm.data import DataInfo
from tracenorm.models.architectures import ARCHITECTURES
from tracenorm.models.build import build_model
from tracenorm.results import read_results

IMAGES = torch.rand(24, 1, 8, 8, generator=torch.Generator().manual_seed(0))
DATA = DataInfo("toy", (1, 8, 8), 2)
OWN = "model=custom model.factory=mine.build data=npz data.path=task.npz"
FILES = {
    "mine.py": """
import os
import torch
from torch import nn

def build():
    from parts import layers
    torch.manual_seed(0)
    return nn.Sequential(layers.Front(float(os.environ.get("SLOPE", 1))), nn.Flatten(), nn.Linear(64, 2))
""",
    "parts/layers.py": """
from torch import nn
from .helpers import passed

class Front(nn.LeakyReLU):
    def forward(self, x):
        return super().forward(passed(x) - 0.5)
""",
    "parts/helpers.py": "def passed(x):\n    return x\n",
}


def network(outputs=2):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Flatten(), nn.Linear(64, outputs)).eval()
    model[1].weight.data *= 10
    model[1].bias.data -= model(IMAGES).mean(0)
    return model


@pytest.fixture
def project(tmp_path, monkeypatch):
    """A working directory with task.npz and FILES. The fixture's function edits a file, as between two commands."""

    def edit(name, old="", new=""):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(FILES[name].replace(old, new))
        for module in ("mine", "parts", "parts.layers", "parts.helpers"):
            sys.modules.pop(module, None)

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for name in FILES:
        edit(name)
    monkeypatch.syspath_prepend(tmp_path)
    images, labels = IMAGES.numpy(), network()(IMAGES).argmax(1).numpy()
    np.savez("task.npz", x_train=images, y_train=labels, x_test=images, y_test=labels)
    yield edit
    edit("mine.py")


def fingerprint(factory="mine.build", data=DATA):
    return build_model({"source": "custom", "factory": factory}, data).fingerprint()


@pytest.mark.parametrize(
    "model", ["model=smallcnn checkpoint=weights.pt", "model=smallcnn", "checkpoint=timm:resnet18"]
)
def test_a_model_that_does_not_name_its_data_is_refused(model, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    torch.save(ARCHITECTURES["smallcnn"]((1, 28, 28), 10).state_dict(), "weights.pt")
    with pytest.raises(SystemExit):
        attack.main([*model.split(), "allow_chance=true"])
    (line,) = capsys.readouterr().err.splitlines()
    assert "give data=NAME" in line


@pytest.mark.parametrize(
    ("name", "old", "new", "is_other"),
    [
        ("mine.py", "def build():", "# A remark.\n\n\ndef build( ):", False),
        ("parts/layers.py", "- 0.5", "- 0.4", True),
        ("parts/helpers.py", "return x", "return x.detach()", True),  # The logits stay as they were.
    ],
)
def test_the_fingerprint_follows_the_code_that_a_factory_imports(project, name, old, new, is_other):
    before = fingerprint()
    project(name, old, new)
    assert (fingerprint() != before) == is_other


def test_the_fingerprint_follows_a_setting_that_is_in_no_source_file(project, monkeypatch):
    before = fingerprint()
    monkeypatch.setenv("SLOPE", "0.95")
    assert fingerprint() != before


class Noisy(nn.Conv2d):
    def __init__(self, draw):
        torch.manual_seed(0)
        super().__init__(1, 2, 64)
        self.draw = draw

    def forward(self, images):
        return super().forward(images + self.draw()).flatten(1)


@pytest.mark.parametrize(
    "draw", [float, lambda: torch.rand(()), np.random.random, random.random, random.SystemRandom().random]
)
def test_the_fingerprint_is_the_same_on_any_threads_and_draws(draw):
    found, before = set(), torch.get_num_threads()
    try:
        for threads in (1, 2, 3):
            torch.set_num_threads(threads)
            draw()
            found.add(fingerprint(lambda: Noisy(draw), DataInfo("toy", (1, 64, 64), 2)))
            assert torch.get_num_threads() == threads
    finally:
        torch.set_num_threads(before)
    assert len(found) == 1


@pytest.mark.parametrize(
    ("program", "options"), [(attack, "attack=fgsm allow_chance=true"), (train, "trainer.max_epochs=1")]
)
def test_an_edited_factory_is_other_work(project, program, options, capsys):
    arguments = f"{OWN} {options} hydra.run.dir=run".split()
    for _ in range(2):
        program.main(arguments)
    assert "Already finished" in capsys.readouterr().out
    project("parts/helpers.py", "return x", "return x + 0 * x")
    with pytest.raises(SystemExit):
        program.main(arguments)
    assert "different work" in capsys.readouterr().err


def plain_function():
    model = network()
    return lambda images: SimpleNamespace(logits=model(images))


def single_logit():
    model = network()
    return lambda images: model(images).diff().squeeze()


def exported():
    return torch.export.export(network(), (IMAGES,), dynamic_shapes=({0: torch.export.Dim("images")},)).module()


def frozen():
    return torch.jit.freeze(torch.jit.script(network()))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")  # TorchScript's
def test_functions_and_exported_and_frozen_modules_are_attacked_like_their_source(project, monkeypatch):
    figures = set()
    for factory in (network, plain_function, single_logit, exported, frozen):
        monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(build=lambda factory=factory: factory()))
        attack.main(f"{OWN} attack=pgd attack.eps=0.01 hydra.run.dir={factory.__name__}".split())
        (row,) = read_results(factory.__name__)
        figures.add((row.clean_accuracy, row.robust_accuracy))
    ((clean, robust),) = figures
    assert 0 < robust < clean == 1


def test_a_function_is_trained_through_the_modules_that_it_uses(project, monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(build=plain_function))
    train.main(f"{OWN} trainer.max_epochs=1 hydra.run.dir=run".split())
    trained = tracenorm.load("run/checkpoints/last.ckpt", plain_function)
    assert not torch.equal(trained(IMAGES).logits, network()(IMAGES))
    monkeypatch.setitem(sys.modules, "mine", SimpleNamespace(build=lambda: network().requires_grad_(False)))
    with pytest.raises(SystemExit):
        train.main(OWN.split())
    assert "no weights to train" in capsys.readouterr().err


def test_a_model_is_tried_on_the_device_where_its_factory_put_it():
    class Shifted(nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.shift = network().to(device), torch.ones(1, 1, 1, 1, device=device)

        def forward(self, images):
            return self.inner(images - self.shift)

    with apple_device() as device:
        model = build_model({"source": "custom", "factory": Shifted, "mean": 0.5, "std": 0.5}, DATA)
        assert model.module(IMAGES.to(device)).shape == (24, 2)


def test_trying_a_model_leaves_its_state_as_the_factory_made_it():
    def count(module, _):
        module.passes += 1

    def counting():
        model = network()
        model.register_buffer("passes", torch.zeros(()))
        model.register_forward_pre_hook(count)
        return model

    assert build_model({"source": "custom", "factory": counting}, DATA).module.network.passes == 0
