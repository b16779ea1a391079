import healpy
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from threadpoolctl import threadpool_limits

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import to_healpy
from cmbforge.simulations.sphere.rings import Rings
from cmbforge.simulations.sphere.transform import adjoint, synthesise

# Matrices on rings; FFTs on rings, without and with aliasing; ducc0.
SIZES = [(1, 2), (2, 30), (16, 47), (64, 20), (64, 191), (64, 270), (64, 1024)]


@pytest.mark.parametrize(("nside", "lmax"), SIZES)
@pytest.mark.parametrize(("dtype", "tolerance"), [("f4", 1e-5), ("f8", 1e-10)])
@pytest.mark.parametrize("fewest", [1, 2], ids=["tables", "ducc0"])
def test_synthesis_matches_healpy_and_the_adjoint_is_its_transpose(
    rng, monkeypatch, nside, lmax, dtype, tolerance, fewest
):
    monkeypatch.setattr("cmbforge.simulations.sphere.transform.FEWEST_MAPS_FOR_TABLES", fewest)
    coefficients = rng.normal(size=(1, 3, (lmax + 1) ** 2)).astype(dtype)
    alm = to_healpy(coefficients[0].astype(float))
    expected = healpy.reorder(healpy.alm2map(alm, nside), r2n=True)
    maps = synthesise(coefficients, nside)
    assert np.abs(maps[0] - expected).max() < tolerance * expected.std()

    probe = rng.normal(size=maps.shape).astype(dtype)
    projected = adjoint(probe, lmax)
    assert maps.dtype == projected.dtype == dtype
    mismatch = np.vdot(expected, probe) - np.vdot(coefficients.astype(float), projected)
    assert abs(mismatch) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("nside", [1, 2, 4, 32, 256])
def test_rings_are_healpys(nside):
    rings = Rings.of(nside)
    cells = np.concatenate([rings.cells(ring) for ring in range(4 * nside - 1)])
    np.testing.assert_array_equal(cells, healpy.ring2nest(nside, np.arange(12 * nside**2)))
    angles = rings.colatitude, rings.first_longitude
    np.testing.assert_allclose(angles, healpy.pix2ang(nside, rings.first_cell), rtol=0, atol=1e-14)


def test_large_tables_agree_with_ducc(rng):
    coefficients = rng.normal(size=(4, 1, 384**2)).astype(np.float32)
    batched, alone = synthesise(coefficients, 128), synthesise(coefficients[3:], 128)
    assert np.abs(batched[3:] - alone).max() < 1e-5 * alone.std()


@given(st.sampled_from([1, 2, 4]), st.integers(0, 20), st.integers(0, 40))
def test_fields_and_samples_transform_independently(nside, lmax, count):
    coefficients = np.random.default_rng(lmax).normal(size=(count, 3, (lmax + 1) ** 2))
    maps = synthesise(coefficients, nside)
    projected = adjoint(maps, lmax)
    for part in (np.s_[::-1, :1], np.s_[-1:, 1:]):
        np.testing.assert_allclose(synthesise(coefficients[part], nside), maps[part], atol=1e-10)
        np.testing.assert_allclose(adjoint(maps[part], lmax), projected[part], atol=1e-9)


@pytest.mark.parametrize(("nside", "lmax"), [(4, 1), (4, 6), (512, 1), (1, 1801)])
def test_polarisation_has_no_monopole_or_dipole(rng, nside, lmax):
    coefficients = np.zeros((1 if nside > 4 else 4, 2, (lmax + 1) ** 2), np.float32)
    coefficients[..., :4] = 1
    assert not synthesise(coefficients, nside).any()
    maps = rng.random((len(coefficients), 2, 12 * nside**2), np.float32)
    assert not adjoint(maps, lmax)[..., :4].any()


def test_bits_do_not_depend_on_threads(rng):
    coefficients = rng.normal(size=(27, 2, 192**2)).astype(np.float32)
    results = []
    for threads in (1, 2):
        with threadpool_limits(threads):
            results.append(adjoint(synthesise(coefficients, 64), 191))
    np.testing.assert_array_equal(*results)


@pytest.mark.parametrize(
    ("transform", "shape", "size", "message"),
    [
        (synthesise, (1, 1, 9), 3, "power of two"),
        (synthesise, (1, 1, 10), 4, "10 modes"),
        (synthesise, (1, 4, 9), 4, "4 fields"),
        (synthesise, (1, 9), 4, "three axes"),
        (adjoint, (1, 1, 108), 4, "108 cells"),
        (adjoint, (1, 1, 48), -1, "lmax"),
    ],
)
def test_mistakes_are_named(transform, shape, size, message):
    with pytest.raises(InputError, match=message):
        transform(np.zeros(shape), size)
