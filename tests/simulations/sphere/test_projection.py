import healpy as hp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation
from scipy.stats import kstest

from cmbforge.simulations.sphere.masks import directions
from cmbforge.simulations.sphere.projection import draw_rotations, project

UPRIGHT = np.eye(3)[None]


@given(st.floats(60, 180), st.floats(60, 340), st.integers(0, 2**32))
def test_a_white_image_covers_its_solid_angle_with_no_holes(height, width, seed):
    rotation = draw_rotations(1, "random", rng=np.random.default_rng(seed))
    extents = np.radians([[height, width]])
    (values,) = project(np.ones((1, 28, 28)), rotation, extents, 16)
    longitude, latitude = hp.vec2ang((rotation[0] @ directions(16)).T, lonlat=True)
    inside = (np.abs(latitude) < height / 2 - 6) & (np.abs(longitude - 180) > 180 - 0.46 * width)
    edge = 4 / np.cos(np.radians(latitude))  # a cell's own width, in longitude
    inside &= np.abs(longitude - 180) > 180 - 0.46 * width + edge

    np.testing.assert_allclose(values[inside], 1, atol=1e-5)
    area = extents[0, 1] * 2 * np.sin(extents[0, 0] / 2)
    assert 4 * np.pi * values.mean() == pytest.approx(area, rel=0.03)


def test_an_image_is_linear_in_both_angles_with_its_top_north_and_its_left_east():
    rows, columns = np.indices((20, 40)) + 0.5
    extents = np.radians([[120, 240]] * 2)
    by_row, by_column = project(np.array([rows, columns]), UPRIGHT.repeat(2, 0), extents, 16)
    longitude, latitude = hp.pix2ang(16, np.arange(3072), nest=True, lonlat=True)
    longitude = (longitude + 180) % 360 - 180
    inside = (np.abs(latitude) < 56) & (np.abs(longitude) < 116)

    np.testing.assert_allclose(by_row[inside], 10 - latitude[inside] / 6, atol=1e-4)
    np.testing.assert_allclose(by_column[inside], 20 - longitude[inside] / 6, atol=1e-4)


def test_detail_finer_than_the_cells_is_averaged_not_aliased():
    chequers = np.indices((200, 200)).sum(0)[None] % 2
    (values,) = project(chequers, UPRIGHT, np.radians([[120, 120]]), 8)
    np.testing.assert_allclose(values[directions(8)[0] > 0.7], 0.5, atol=0.1)


def test_random_rotations_are_uniform_and_the_others_keep_their_latitude(rng):
    angles = Rotation.from_matrix(draw_rotations(4000, "random", rng=rng)).magnitude()

    assert kstest(angles, lambda angle: (angle - np.sin(angle)) / np.pi).pvalue > 0.01
    for position, height in [("equator", 0), ("pole", 1)]:
        centres = draw_rotations(9, position, rng=rng)[:, 0]
        np.testing.assert_allclose(centres[:, 2], height, atol=1e-12)
