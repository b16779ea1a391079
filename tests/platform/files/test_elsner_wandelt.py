import healpy as hp
import numpy as np
import pytest

from cmbforge.platform.files.elsner_wandelt import list_pairs, read_pair
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.transform import synthesise


@pytest.fixture
def written(tmp_path, rng):
    ell, m = hp.Alm.getlm(12)
    written = {}
    for name in ("l_0010", "nl_0010", "l_0002", "nl_0002"):
        real, imaginary = 1e-6 * rng.standard_normal((2, 3, len(ell)))
        written[name] = (real + 1j * imaginary * (m > 0)) * (ell > 1) * [[1], [1], [0]]
        hp.write_alm(tmp_path / f"alm_{name}_v3.fits", list(written[name]))
    return written


@pytest.mark.parametrize(("fields", "rows"), [("T", [0]), ("QU", [1, 2]), ("TQU", [0, 1, 2])])
def test_a_pair_gives_healpys_maps_in_microkelvin(tmp_path, written, fields, rows):
    pairs = list_pairs(tmp_path)
    assert [pair.number for pair in pairs] == [2, 10]
    for ours, name in zip(read_pair(pairs[1], 8, fields), ("l_0010", "nl_0010"), strict=True):
        alm = hp.resize_alm(list(written[name]), 12, 12, 8, 8)
        expected = 2.7255e6 * hp.reorder(hp.alm2map(alm, 4), r2n=True)[rows]
        np.testing.assert_allclose(synthesise(ours[None], 4)[0], expected, atol=1e-4)


def test_faults_are_named(tmp_path, written):
    pair = list_pairs(tmp_path)[0]
    with pytest.raises(InputError, match="ends at ℓ = 12"):
        read_pair(pair, 20, "T")
    hp.write_alm(pair.gaussian, written["l_0002"][0] * 2.7255e6, overwrite=True)
    with pytest.raises(InputError, match="ΔT/T"):
        read_pair(pair, 8, "T")
    with pytest.raises(InputError, match="no table of E"):
        read_pair(pair, 8, "TQU")
    pair.non_gaussian.unlink()
    with pytest.raises(InputError, match="no twin alm_nl_0002_v3"):
        list_pairs(tmp_path)
    with pytest.raises(InputError, match="holds no files"):
        list_pairs(tmp_path / "absent")
