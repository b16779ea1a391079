import pytest


@pytest.fixture(scope="module")
def shared_ray():
    """One private Ray for a whole module, started when a test first needs it."""
    from cmbforge.platform.runtime.session import ray_session

    with ray_session("local", lazy=True):
        yield


@pytest.fixture
def two_cores():
    from cmbforge.platform.runtime.resources import local_cores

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
