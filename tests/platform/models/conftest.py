import shutil
from pathlib import Path

import pytest

from cmbforge.platform.models.saved import load_model


@pytest.fixture(scope="session")
def released_runs(tmp_path_factory):
    """Tiny trained runs, which no test may change: of one parameter, of three, of two channels."""
    folder = tmp_path_factory.mktemp("runs")
    archive = Path(__file__).parents[1] / "released" / "ff6033a-runs.tar.xz"
    shutil.unpack_archive(archive, folder, filter="data")
    return folder


@pytest.fixture(scope="session")
def peak_model(released_runs):
    """Of `ell_p`, from 2 to 5, by T at nside 2."""
    return load_model(released_runs / "imported")
