import pytest
import torch
from torch.nn import functional as F

from tracenorm.errors import InputError
from tracenorm.models.architectures import ARCHITECTURES

NARROW = {
    "resnet18": {"width": 4},
    "resnet50": {"width": 4},
    "preactresnet18": {"width": 4},
    "wideresnet": {"depth": 10, "widen": 1},
    "dm_wideresnet": {"depth": 10, "widen": 1},
    "dm_preactresnet": {"width": 4},
}


def on_meta(name, **options):
    with torch.device("meta"):
        return ARCHITECTURES[name]((3, 32, 32), 10, **options)


@pytest.mark.parametrize("name", ARCHITECTURES)
def test_is_sized_from_the_data_and_traceable(name):
    network = ARCHITECTURES[name]((2, 17, 22), 3, **NARROW.get(name, {})).eval()
    images = torch.rand(1, 2, 17, 22)
    with torch.no_grad():
        logits = network(images)
        assert logits.shape == (1, 3)
        assert torch.equal(torch.fx.symbolic_trace(network)(images), logits)


@pytest.mark.parametrize(
    ("name", "options", "count"),
    [
        ("resnet18", {}, 11_173_962),
        ("resnet50", {}, 23_520_842),
        ("preactresnet18", {}, 11_172_170),
        ("wideresnet", {"depth": 28}, 36_479_194),
        ("wideresnet", {}, 46_160_474),
        ("dm_wideresnet", {}, 36_479_194),
        ("densenet121", {}, 6_956_298),
    ],
)
def test_has_the_usual_parameter_count_on_cifar10(name, options, count):
    assert sum(p.numel() for p in on_meta(name, **options).parameters()) == count


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("resnet18", "conv1 bn1 layer1.1.bn2 layer2.0.shortcut.0 layer4.0.shortcut.1 linear"),
        ("resnet50", "layer1.0.shortcut.0 layer3.5.conv3 layer4.2.bn3 linear"),
        ("preactresnet18", "conv1 layer1.0.bn1 layer2.0.shortcut.0 bn linear"),
        ("wideresnet", "conv1 block1.layer.0.convShortcut block3.layer.4.conv2 bn1 fc"),
        ("dm_wideresnet", "init_conv layer.0.block.0.shortcut layer.2.block.3.batchnorm_1 batchnorm logits"),
        ("dm_preactresnet", "conv_2d layer_0.1.conv_2d_2 layer_1.0.shortcut layer_3.1.batchnorm_0 batchnorm logits"),
    ],
)
def test_has_robustbench_keys(name, keys):
    assert {f"{key}.weight" for key in keys.split()} <= on_meta(name).state_dict().keys()


@pytest.mark.parametrize("shortcut", ["raw", "activated"])
def test_the_shortcut_is_fed_as_asked(shortcut):
    block = ARCHITECTURES["preactresnet18"]((3, 8, 8), 2, width=2, shortcut=shortcut).layer2[0].eval()
    torch.nn.init.zeros_(block.conv2.weight)
    x = torch.randn(1, 2, 8, 8)
    fed = x if shortcut == "raw" else F.relu(block.bn1(x))
    assert torch.allclose(block(x), F.conv2d(fed, block.shortcut[0].weight, stride=2))


def test_deepminds_narrow_block_pads_as_tensorflow_does_and_feeds_its_shortcut_raw():
    block = ARCHITECTURES["dm_preactresnet"]((3, 8, 8), 2, width=2).layer_1[0].eval()
    x = torch.randn(1, 2, 8, 8)

    def strided(layer, inputs):
        return F.conv2d(F.pad(inputs, (0, 1, 0, 1)), layer.weight, stride=2)

    hidden = F.silu(block.batchnorm_1(strided(block.conv_2d_1, F.silu(block.batchnorm_0(x)))))
    assert block.shortcut.weight.shape == (4, 2, 3, 3)
    torch.testing.assert_close(block(x), block.conv_2d_2(hidden) + strided(block.shortcut, x))


def test_large_images_get_a_strided_stem():
    network = ARCHITECTURES["resnet18"]((3, 128, 160), 2, width=2)
    assert network.pool(network.conv1(torch.rand(1, 3, 128, 160))).shape[2:] == (32, 40)


def test_images_too_small_for_a_network_are_refused():
    with pytest.raises(InputError, match="16 x 16"):
        ARCHITECTURES["smallcnn"]((1, 8, 8), 2)
