import gc
import os
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


def pytest_collection_finish():
    # Else every full collection of garbage walks through all of the imported libraries.
    gc.freeze()
    gc.set_threshold(20_000)


@pytest.fixture(scope="session")
def shared():
    """The folder of real data and third-party weights that TRACENORM_DATA names."""
    if not os.environ.get("TRACENORM_DATA"):
        pytest.skip("set TRACENORM_DATA to the folder of real data and weights")
    return Path(os.environ["TRACENORM_DATA"]).resolve()


@pytest.fixture(scope="session")
def reference(shared):
    """The third-party classifiers, as `reference.mnist_smallcnn_trades()` and so on."""
    return SimpleNamespace(**runpy.run_path(str(shared / "reference_models.py")))


@pytest.fixture(scope="session")
def unpacked(shared, tmp_path_factory):
    """A folder that holds MNIST/raw and cifar10.npz."""
    folder = tmp_path_factory.mktemp("unpacked")
    runpy.run_path(str(shared / "unpack"))["main"](folder)
    return folder
