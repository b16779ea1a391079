"""A network is one file, which says all that others need to know of it."""

import sys

import pytest
import torch

from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.forecast import LIBRARY_BYTES, forecast
from cmbforge.platform.search.space import SearchSpace
from cmbforge.training import build_network, networks

NEW_FILE = """
from torch import nn
from cmbforge.training.networks import SearchHints

class Dense(nn.Sequential):
    search = SearchHints({"bias": [True, False]})

    def __init__(self, nside, outputs, bias=True):
        super().__init__(nn.Flatten(), nn.Linear(12 * nside**2, outputs, bias))

    @staticmethod
    def training_bytes(nside, fields):
        return 7 * nside

PART = Dense
"""


@pytest.fixture
def with_a_new_file(tmp_path, monkeypatch):
    (tmp_path / "dense.py").write_text(NEW_FILE)
    monkeypatch.setattr(networks, "__path__", [*networks.__path__, str(tmp_path)])
    vars(networks.NETWORKS).pop("_files", None)
    yield
    vars(networks.NETWORKS).pop("_files", None)
    sys.modules.pop(f"{networks.__name__}.dense", None)


def test_a_new_file_is_built_searched_and_forecast(with_a_new_file):
    experiment = load_experiment("peak-t", ["sky.nside=4", "model={name: dense}"])
    options = SearchSpace.of(load_experiment("peak-t")).options
    network = build_network("dense", nside=4, channels=1, outputs=2)

    assert network(torch.ones(3, 1, 192)).shape == (3, 2)
    assert list(options) == ["harmonic", "resnet", "graph", "nnhealpix", "dense"]
    assert options["dense"] == {"bias": [True, False]}
    assert forecast(experiment).memory_bytes == LIBRARY_BYTES + 28
