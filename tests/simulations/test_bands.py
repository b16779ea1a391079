"""Bandpasses, against dense integration of astropy's black body."""

import numpy as np
import pytest
from astropy import units
from astropy.modeling.models import BlackBody

from cmbforge.simulations.bands import Band
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy.emission import band_scaling

SKEWED = np.array([70.0, 80, 105, 120, 170, 175]), np.array([0, 1, 0.6, 0, 0.002, 0])
TOP_HAT = np.array([30.0, 46]), np.ones(2)


def planck(ghz, kelvin):
    return BlackBody(kelvin * units.K)(ghz * units.GHz).value


INTENSITIES = {
    "dust": lambda ghz: ghz**1.53 * planck(ghz, 19.6),
    "synchrotron": lambda ghz: ghz**-1.1,
}


def dense_reading(emission, frequencies, response, weight=0):
    """Of emission that is 1 µK_CMB at 100 GHz."""

    def cmb(ghz):
        return planck(ghz, 2.7256) - planck(ghz, 2.7254)

    ghz, law = np.linspace(frequencies[0], frequencies[-1], 20_001), INTENSITIES[emission]
    heights = np.interp(ghz, frequencies, response) * ghz**weight
    return np.trapezoid(heights * law(ghz)) / np.trapezoid(heights * cmb(ghz)) * cmb(100) / law(100)


@pytest.mark.parametrize("emission", INTENSITIES)
@pytest.mark.parametrize("table", [SKEWED, TOP_HAT], ids=["skewed", "top hat"])
@pytest.mark.parametrize("power", [2, 0])
def test_a_few_nodes_read_what_the_whole_band_does(emission, table, power):
    band = Band.of(*table, power=power)
    assert len(band.weights) <= 4
    expected = dense_reading(emission, *table, power - 2)
    assert band_scaling(emission, 100, band, None) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("emission", INTENSITIES)
def test_a_shifted_band_is_that_of_the_shifted_table(emission):
    shifts = np.array([-0.05, 0.02])
    found = band_scaling(emission, 100, Band.of(*SKEWED).shifted(shifts), None)
    expected = [dense_reading(emission, SKEWED[0] * (1 + shift), SKEWED[1]) for shift in shifts]
    np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_the_simons_observatorys_bands_take_three_nodes(public_data):
    for name in ("LF1", "LF2", "MF1", "MF2", "UHF1", "UHF2"):
        table = np.loadtxt(public_data / "ground" / "bandpasses" / f"{name}.txt").T
        band = Band.of(*table)
        assert len(band.weights) <= 3
        for emission in INTENSITIES:
            expected = dense_reading(emission, *table)
            assert band_scaling(emission, 100, band, None) == pytest.approx(expected, rel=1e-4)


def test_a_band_that_no_few_nodes_stand_for_is_refused():
    with pytest.raises(InputError, match="too broad"):
        Band.of(np.array([0.1, 20_000]), np.ones(2))
