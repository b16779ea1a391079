import healpy as hp
import numpy as np
import pytest


@pytest.fixture(scope="session", autouse=True)
def no_cluster():
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(scope="module")
def shared_ray():
    """One private Ray for a whole module, started when a test first needs it."""
    from cmbforge.platform.runtime.session import ray_session

    with ray_session(lazy=True):
        yield


@pytest.fixture
def two_cores():
    from cmbforge.platform.runtime.cores import local_cores

    if local_cores() < 2:
        pytest.skip("needs two cores")


@pytest.fixture(scope="session")
def files_of():
    """A function that gives the contents of every file in a folder, by name."""
    return lambda folder: {
        str(path.relative_to(folder)): path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file()
    }


@pytest.fixture
def without_ray(monkeypatch):
    """`train` and `run` train in this process, even a network of the user's own."""
    monkeypatch.setattr("cmbforge.platform.train.needs_ray_train", lambda *_: False)


@pytest.fixture
def save(tmp_path):
    """Writes a FITS map, by default NESTED and in µK, and gives its path."""

    def save(maps, name="map.fits", **keywords):
        keywords = {"nest": True, "column_units": "uK", "dtype": np.float32, **keywords}
        hp.write_map(tmp_path / name, maps, overwrite=True, **keywords)
        return tmp_path / name

    return save
