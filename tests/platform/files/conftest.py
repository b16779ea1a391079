import healpy as hp
import numpy as np
import pytest


@pytest.fixture
def save(tmp_path):
    """Writes a FITS map, by default NESTED and in µK, and gives its path."""

    def save(maps, name="map.fits", **keywords):
        keywords = {"nest": True, "column_units": "uK", "dtype": np.float32, **keywords}
        hp.write_map(tmp_path / name, maps, overwrite=True, **keywords)
        return tmp_path / name

    return save


@pytest.fixture
def save_table(tmp_path):
    def save(text):
        (tmp_path / "table.txt").write_bytes(text.encode())
        return tmp_path / "table.txt"

    return save
