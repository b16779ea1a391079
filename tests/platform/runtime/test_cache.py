import numpy as np
import pytest
from typer.testing import CliRunner

import cmbforge
from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.cli import app
from cmbforge.platform.runtime.cache import CambCache
from cmbforge.simulations.spectra import cosmology, emulator

ARRAYS = {"first": np.arange(3.0), "second": np.eye(2)}


def test_an_entry_is_found_by_its_arguments_its_code_and_cambs_version(empty_cache, monkeypatch):
    CambCache(cosmology).write({"tau": 0.05, "ns": 1}, ARRAYS)
    np.testing.assert_equal(CambCache(cosmology).read({"ns": 1, "tau": 0.05}), ARRAYS)
    assert CambCache(cosmology).read({"ns": 1, "tau": np.nextafter(0.05, 1)}) is None
    assert CambCache(emulator).read({"ns": 1, "tau": 0.05}) is None
    monkeypatch.setattr("cmbforge.platform.runtime.cache.version", lambda _: "0.1")
    assert CambCache(cosmology).read({"ns": 1, "tau": 0.05}) is None


def test_a_damaged_entry_never_gives_other_values(empty_cache):
    kept = CambCache()
    kept.write(1, ARRAYS)
    (path,) = empty_cache.iterdir()
    whole = path.read_bytes()
    for at in range(len(whole)):
        path.write_bytes(whole[:at])
        assert kept.read(1) is None
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 0x55]) + whole[at + 1 :])
        if (found := kept.read(1)) is not None:
            np.testing.assert_equal(found, ARRAYS)


def test_a_folder_that_cannot_be_written_is_told_once(empty_cache, capsys):
    empty_cache.write_text("a file is in the way")
    kept = CambCache()
    kept.write(1, ARRAYS)
    kept.write(2, ARRAYS)
    assert kept.read(1) is None
    assert capsys.readouterr().err.count("cannot be kept") == 1
    assert cmbforge.cache(clear=True).entries == 0


def test_the_command_shows_the_entries_and_clears_nothing_else(empty_cache):
    CambCache().write(1, ARRAYS)
    assert cmbforge.cache().size_bytes == next(empty_cache.iterdir()).stat().st_size
    (empty_cache / "camb-mine.npz").write_text("the user's")
    assert f"{empty_cache}\nEntries: 1 " in CliRunner().invoke(app, ["cache"]).stdout
    assert "Removed: 1 " in CliRunner().invoke(app, ["cache", "--clear"]).stdout
    assert [path.name for path in empty_cache.iterdir()] == ["camb-mine.npz"]


@pytest.mark.slow
@pytest.mark.parametrize("preset", ["planck-amplitude", "fnl-quick"])
def test_a_warm_cache_gives_the_same_maps_without_camb(preset, empty_cache, monkeypatch, capsys):
    experiment = cmbforge.load_experiment(preset, ["sky.nside=4", "sky.lmax=11"])
    cold = build_simulator(experiment).simulate(1, "train", range(2))
    assert str(empty_cache) in capsys.readouterr().err
    monkeypatch.setattr("camb.CAMBdata.calc_transfers", None)
    monkeypatch.setattr("camb.get_results", None)
    warm = build_simulator(experiment, map=None).simulate(1, "train", range(2))
    np.testing.assert_array_equal(warm.maps, cold.maps)
