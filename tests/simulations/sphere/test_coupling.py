import healpy
import numpy as np
import pytest

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.harmonics import to_healpy
from cmbforge.simulations.sphere.coupling import mode_coupling, synthesis_matrix

NSIDE, CELLS, LMAX, MODES = 4, 192, 11, 144
HEIGHT = healpy.pix2vec(NSIDE, np.arange(CELLS), nest=True)[2]
UNEVEN = np.random.default_rng(0).uniform(-1, 2, (3, CELLS)).clip(0)


@pytest.fixture(scope="module")
def harmonics():
    """Y from healpy, one column at a time: `(field, cell, field, mode)`."""
    units = to_healpy(np.eye(3 * MODES).reshape(-1, 3, MODES))
    columns = [healpy.reorder(healpy.alm2map(unit, NSIDE), r2n=True) for unit in units]
    return np.stack(columns, axis=-1).reshape(3, CELLS, 3, MODES)


@pytest.mark.parametrize("fields", [slice(0, 1), slice(1, 3), slice(0, 3)])
def test_synthesis_matrix_matches_healpy(harmonics, fields):
    kept = UNEVEN[0] > 0
    count = fields.stop - fields.start
    expected = harmonics[fields, kept, fields].reshape(-1, count * MODES)
    np.testing.assert_allclose(synthesis_matrix(NSIDE, LMAX, count, kept), expected, atol=1e-12)


@pytest.mark.parametrize(
    ("weights", "block_count"),
    [
        (np.ones((3, CELLS)), 24),
        (np.tile(HEIGHT > 0.3, (3, 1)), 12),
        (UNEVEN, 2),
        (1e-20 * UNEVEN, 2),
        (1 + 1e-7 * UNEVEN, 2),
    ],
    ids=["full sky", "cap", "uneven", "faint", "nearly even"],
)
def test_blocks_make_up_the_dense_product(harmonics, weights, block_count):
    dense = harmonics.reshape(3 * CELLS, -1)
    expected = dense.T @ (weights.reshape(-1, 1) * dense)
    blocks = mode_coupling(weights, LMAX)
    assembled = np.zeros_like(expected)
    for block in blocks:
        assembled[np.ix_(block.index, block.index)] += block.matrix
    np.testing.assert_allclose(assembled, expected, atol=1e-12 * expected.max(), rtol=0)
    assert len(blocks) == block_count
    covered = np.sort(np.concatenate([block.index for block in blocks]))
    np.testing.assert_array_equal(covered, np.flatnonzero(dense.any(axis=0)))


@pytest.mark.parametrize("weights", [np.ones(CELLS), -UNEVEN, np.full((1, CELLS), np.inf)])
def test_unusable_weights_are_refused(weights):
    with pytest.raises(InputError, match="weights"):
        mode_coupling(weights, LMAX)
