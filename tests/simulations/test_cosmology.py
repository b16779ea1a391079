import numpy as np
import pytest

from cmbforge.simulations.cosmology import cmb_spectra, resolve_cosmology
from cmbforge.simulations.errors import InputError


def spectra(hold="As", **values):
    return cmb_spectra("planck2018", 47, values, hold=hold, lensing=False)


@pytest.mark.slow
def test_planck2018_is_the_published_best_fit(public_data):
    theory = next((public_data / "planck").glob("COM_PowerSpect*theory*.txt"))
    ell, tt, te, ee, bb, _ = np.loadtxt(theory, skiprows=1)[:46].T
    ours = cmb_spectra("planck2018", 47, {}, hold="As", lensing=True)[2:]
    ours *= (ell * (ell + 1) / (2 * np.pi))[:, None, None]
    np.testing.assert_allclose(ours[:, 0, 0], tt, rtol=0.01)
    smooth = ~np.isin(ell, [12, 14])  # there the file's EE misses the bump's last wiggle
    np.testing.assert_allclose(ours[smooth, 1, 1], ee[smooth], rtol=0.015)
    np.testing.assert_allclose(ours[:, 2, 2], bb, rtol=0.02)
    assert np.all((np.abs(ours[:, 0, 1] - te) < 0.01 * np.sqrt(tt * ee))[smooth])


@pytest.mark.slow
def test_holding_the_damped_amplitude_scales_the_spectra_and_only_tensors_make_b():
    plain, held = spectra(tau=0.08), spectra("As_exp_minus_2tau", tau=0.08)
    factor = np.exp(2 * (0.08 - resolve_cosmology("planck2018")["tau"]))
    np.testing.assert_allclose(held, factor * plain, rtol=1e-5)
    assert not plain[:, 2].any()
    assert np.all(spectra(r=0.01)[2:, 2, 2] > 0)


@pytest.mark.parametrize(
    ("values", "message"), [({"tau": 1}, "tau = 1"), ({"H0": -3}, "H0 = -3"), ({"w": -1}, "'w'")]
)
def test_a_value_that_cannot_be_used_is_named(values, message):
    with pytest.raises(InputError, match=message):
        spectra(**values)


def test_a_misspelt_cosmology_gets_the_nearest_name():
    with pytest.raises(InputError, match="'ombh2'"):
        resolve_cosmology({"ombh": 0.02})
    with pytest.raises(InputError, match="wmap5"):
        resolve_cosmology("wmap")
