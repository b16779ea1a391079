from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=20, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def shared_cache(tmp_path_factory):
    """The tests share CAMB's results, and leave the user's cache alone."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CMBFORGE_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    """The folder of a cache that no other test has filled."""
    monkeypatch.setenv("CMBFORGE_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def rng():
    return np.random.default_rng(2019)


@pytest.fixture(scope="session")
def public_data():
    """Planck, WMAP, PySM and HEALPix files, kept beside the checkout (docs/development.md)."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data folder is absent")
    return folder


@pytest.fixture
def gpu(request, monkeypatch):
    """CUDA's device, or under `-p emulated_device` the one that stands in for it."""
    import torch

    if emulation := request.config.pluginmanager.get_plugin("emulated_device"):
        monkeypatch.setattr("cmbforge.training.devices.preferred_device", lambda: emulation.DEVICE)
        return emulation.DEVICE
    return torch.device("cuda")


def pytest_collection_modifyitems(config, items):
    """Without CUDA, its tests are left out, but for those that can take an emulated device."""
    needing_cuda = [item for item in items if item.get_closest_marker("gpu")]
    if config.pluginmanager.has_plugin("emulated_device"):
        needing_cuda = [item for item in needing_cuda if "gpu" not in item.fixturenames]
    if needing_cuda:
        import torch

        if not torch.cuda.is_available():
            config.hook.pytest_deselected(items=needing_cuda)
            items[:] = [item for item in items if item not in needing_cuda]
