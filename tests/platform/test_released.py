"""What each release wrote still opens: a small store, four models, and their answers on it."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from cmbforge.platform.model import load_model
from cmbforge.platform.simulate import simulate
from cmbforge.platform.store import open_store


@pytest.fixture(params=["0.1.0"])
def release(request, tmp_path):
    shutil.unpack_archive(Path(__file__).with_name("released") / f"{request.param}.zip", tmp_path)
    return tmp_path


def test_models_give_the_answers_that_they_gave(release):
    maps = open_store(release / "data.zarr").split("test").read(0).maps
    answers = json.loads((release / "answers.json").read_text())
    assert len(answers) == 4
    for name, expected in answers.items():
        draws = load_model(release / name).estimator.estimate(maps)
        np.testing.assert_allclose(draws.mean(axis=1), expected, atol=2e-3)


def test_a_lost_chunk_comes_back_with_the_same_skies(release):
    store = open_store(release / "data.zarr")
    before = store.split("train").read(0)
    (release / "data.zarr/train/maps/c/0/0/0").unlink()
    repaired = simulate(store.experiment, store.path)
    assert repaired.identity == store.identity
    np.testing.assert_allclose(repaired.split("train").read(0).maps, before.maps, atol=1e-4)
