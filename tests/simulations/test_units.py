import pytest
from astropy import units

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.units import parse_unit


@pytest.mark.parametrize("ghz", [23, 143, 857])
def test_conversions_are_astropys(ghz):
    frequency, intensity = ghz * units.GHz, 1 * units.MJy / units.sr
    cmb = intensity.to_value("uK", units.thermodynamic_temperature(frequency, 2.7255 * units.K))
    rayleigh_jeans = intensity.to_value("uK", units.brightness_temperature(frequency))
    assert parse_unit("MJy/sr").to_cmb(ghz) == pytest.approx(cmb)
    assert parse_unit("uK_RJ").to_cmb(ghz) == pytest.approx(cmb / rayleigh_jeans)


def test_a_frequency_in_hertz_is_refused():
    with pytest.raises(InputError, match="in GHz"):
        parse_unit("uK_RJ").to_cmb(143e9)
