import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from scipy import stats

from cmbforge.platform.models.posterior import Posterior
from cmbforge.platform.models.trained import load_model
from cmbforge.simulations.priors import Priors


@dataclass
class Normals:
    """In place of a network: its outputs are the peaks and widths of independent cut normals."""

    priors: Priors

    def draws(self, outputs, count, seed=0):
        shares = stats.qmc.Sobol(len(self.priors), rng=seed).random_base2(count.bit_length())
        return self._normals(outputs).ppf(shares[:count])

    def log_density(self, outputs, points):
        return self._normals(outputs).logpdf(points).sum(axis=-1)

    def _normals(self, outputs):
        peak, width = outputs[:, None, :, 0], outputs[:, None, :, 1]
        cuts = ((edge - peak) / width for edge in (self.priors.low, self.priors.high))
        return stats.truncnorm(*cuts, peak, width)


@pytest.fixture
def posterior_of():
    """A function of priors and, for each fill, each parameter's peak and width."""

    def posterior_of(priors, *fills, source="sky"):
        return Posterior(Normals(Priors(priors)), np.array(fills, float), source)

    return posterior_of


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
