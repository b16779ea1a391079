import numpy as np
import pytest

from cmbforge.simulations.spectra.error_bars import ErrorBars


@pytest.mark.parametrize("seen", [[0], [1, 2], [0, 1, 2]])
def test_the_pulls_add_up_to_the_gaussian_chi_squared(seen, rng):
    pattern = np.array([[1, 1, 0], [1, 1, 0], [0, 0, 1]])
    root, change = rng.standard_normal((2, 9, 3, 3))
    spectra, change = root @ root.mT * pattern, (change + change.mT) * pattern
    noise = np.full((9, 3), np.inf)
    noise[:, seen] = rng.random((9, len(seen)))
    block = np.ix_(range(9), seen, seen)
    total = spectra[block] + noise[:, seen, None] * np.eye(len(seen))
    ratio = np.linalg.solve(total, change[block])
    expected = 0.3 * np.einsum("l,lij,lji", np.arange(9) + 0.5, ratio, ratio)
    assert np.sum(ErrorBars(noise, 0.3).pulls(change, spectra) ** 2) == pytest.approx(expected)


def test_a_part_is_judged_as_it_stands_in_the_whole(rng):
    part, others, change = rng.random((3, 5, 3, 1)) * np.eye(3)
    errors = ErrorBars(rng.random((5, 3)))
    np.testing.assert_allclose(
        errors.for_part(0.04, others).pulls(change, part),
        errors.pulls(0.04 * change, 0.04 * part + others),
    )
