import camb
import numpy as np
import pytest
from scipy.optimize import brentq

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.cosmology import (
    COSMOLOGIES,
    camb_parameters,
    cmb_spectra,
    resolve_cosmology,
)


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


@pytest.mark.slow
def test_lensed_spectra_keep_their_accuracy_at_high_multipoles():
    parameters = camb.set_params(**COSMOLOGIES["planck2018"])
    parameters.set_for_lmax(3000, lens_potential_accuracy=8)
    tt, ee, bb, _ = camb.get_results(parameters).get_total_cls(2000, "muK", raw_cl=True)[500:].T
    ours = cmb_spectra("planck2018", 2000, {}, hold="As", lensing=True)[500:]
    np.testing.assert_allclose(ours[:, [0, 1], [0, 1]].T, [tt, ee], rtol=0.003)
    np.testing.assert_allclose(ours[:, 2, 2], bb, rtol=0.01)


@pytest.mark.parametrize("name", ["cosmomc_theta", "thetastar", "zrei"])
def test_an_angle_or_a_redshift_replaces_the_inherited_parameter(name):
    value = 9.0 if name == "zrei" else 0.0105
    with camb_parameters(resolve_cosmology({name: value})) as parameters:
        background = camb.get_background(parameters)
    found = {
        "cosmomc_theta": background.cosmomc_theta(),
        "thetastar": background.get_derived_params()["thetastar"] / 100,
        "zrei": parameters.get_zrei(),
    }
    assert found[name] == pytest.approx(value, rel=1e-4)


@pytest.mark.slow
def test_the_damped_amplitude_is_held_as_the_densities_move_tau_at_a_fixed_redshift():
    def redshift(**changes):
        return camb.set_params(**COSMOLOGIES["planck2018"] | changes).get_zrei()

    cosmology, denser = {"zrei": redshift()}, {"ombh2": 0.03}
    tau = brentq(lambda tau: redshift(tau=tau, **denser) - cosmology["zrei"], 0.03, 0.1, xtol=1e-6)
    ours = cmb_spectra(cosmology, 47, denser, hold="As_exp_minus_2tau", lensing=False)
    expected = spectra("As_exp_minus_2tau", tau=tau, **denser)
    np.testing.assert_allclose(ours[:, 0, 0], expected[:, 0, 0], rtol=1e-3)


@pytest.mark.parametrize(
    ("cosmology", "values", "message"),
    [
        ({"H0": 70, "thetastar": 0.0104}, {}, "H0 and thetastar each set H0"),
        ({"cosmomc_theta": 0.0104}, {"H0": 70}, "H0 has a prior, but .* cosmomc_theta"),
        ({"zrei": 8}, {"tau": 0.05}, "tau has a prior, but .* zrei"),
        ({"cosmomc_theta": 1.04}, {}, "not 100 θ"),
        ({"As": 3.044}, {}, "about 2.1e-9"),
        ({"Omega_m": 0.31}, {}, "convert it to H0, ombh2, omch2"),
        ({"zrei": 0}, {}, "from 0.5 to 50"),
    ],
)
def test_a_contradiction_or_a_slip_is_named(cosmology, values, message):
    with pytest.raises(InputError, match=message):
        cmb_spectra(cosmology, 10, values, hold="As", lensing=False)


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
