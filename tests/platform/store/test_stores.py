import json
import os
import pickle
import shutil
import warnings
from dataclasses import replace

import healpy
import numpy as np
import pytest
import xarray
import zarr
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.platform.assembly import build_simulator
from cmbforge.platform.experiment.loading import load_experiment, validate_experiment
from cmbforge.platform.experiment.schema import DataSettings
from cmbforge.platform.files.maps import MapOptions
from cmbforge.platform.folders import as_path
from cmbforge.platform.importing import import_maps
from cmbforge.platform.simulate import simulate
from cmbforge.platform.store import open_store, store_bytes
from cmbforge.platform.store.chunks import ChunkedArray
from cmbforge.platform.store.filling import _ChunkWriter
from cmbforge.platform.store.import_splits import split_by_sky
from cmbforge.platform.store.metadata import static_files
from cmbforge.platform.store.record import Record
from cmbforge.simulations.conventions import SPLITS
from cmbforge.simulations.errors import InputError

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared_ray")]

EXPERIMENT = validate_experiment(
    {
        "sky": {"model": "peak", "nside": 4, "priors": {"ell_p": [3, 8]}},
        "instrument": {"noise": {"sigma": 0.5}, "mask": {"fsky": 0.75}},
        "data": {"train": 3500, "val": 1100, "test": 20},
    }
)

# A sky of the user's own, with a response, that goes wrong at sky 2048 as a file beside it says.
PLUGIN = """
import os, pathlib
import numpy as np
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.skies import Signal

class Fragile:
    def __init__(self, lmax):
        self.modes = (lmax + 1) ** 2

    def draw(self, parameters, ids, *, rng):
        order = pathlib.Path(__file__).with_name("fault")
        fault = order.read_text() if order.exists() else None
        if fault == "at once" and len(ids) > 1:
            raise InputError("This prior cannot be solved: change it.")
        if fault and ids[0] == 2048:
            order.unlink()
            if fault == "die":
                os._exit(1)
            raise InputError("Stopped half-way: run again.")
        return Signal(*rng.standard_normal((2, len(ids), 1, self.modes), dtype=np.float32))
"""


@pytest.fixture(scope="module")
def original(tmp_path_factory, shared_ray):
    path = tmp_path_factory.mktemp("original") / "data.zarr"
    simulate(EXPERIMENT, path, workers=1)
    return path


@pytest.fixture
def copy(original, tmp_path):
    return shutil.copytree(original, tmp_path / "copy.zarr")


@pytest.fixture
def no_tasks(monkeypatch):
    monkeypatch.setattr("cmbforge.platform.runtime.connection.connected", None)
    monkeypatch.setattr("cmbforge.platform.runtime.tasks.map_on_ray", None)


@pytest.fixture(scope="module")
def plugin_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plugin")
    (folder / "fragile_sky.py").write_text(PLUGIN)
    return folder


@pytest.fixture
def fragile(plugin_folder, monkeypatch):
    monkeypatch.syspath_prepend(plugin_folder)
    yield load_experiment(EXPERIMENT, ["sky.model=fragile_sky:Fragile"])
    (plugin_folder / "fault").unlink(missing_ok=True)


def read_with_xarray(path, split):
    with warnings.catch_warnings(action="error"):
        return xarray.open_zarr(path, group=split).load()


def test_two_workers_write_the_same_bytes_as_one(original, tmp_path, files_of, two_cores):
    store = simulate(EXPERIMENT, tmp_path, workers=2)
    assert files_of(tmp_path) == files_of(original)
    assert store.identity == open_store(original).identity


def test_another_seed_gives_other_maps(original, tmp_path):
    other = simulate(load_experiment(EXPERIMENT, ["seed=2"]), tmp_path)
    store = open_store(original)
    assert other.identity != store.identity
    assert not np.allclose(other.split("val").read(0).maps, store.split("val").read(0).maps)


def test_xarray_reads_what_the_simulator_made(original):
    data = read_with_xarray(original, "val")
    expected = build_simulator(EXPERIMENT).simulate(1, "val", range(1024, 1100), 3500)
    assert data.maps.dims == ("sample", "field", "cell")
    assert (data.maps.dtype, data.params.dtype) == (np.float32, np.float64)
    np.testing.assert_allclose(data.maps[1024:], expected.maps, atol=1e-4)
    np.testing.assert_array_equal(data.params.sel(parameter=["ell_p"])[1024:], expected.parameters)
    assert data.crs.refinement_level == 2
    assert data.crs.indexing_scheme == "nested"
    assert data.cell.standard_name == "healpix_index"
    assert read_with_xarray(original, None).mask.mean() == pytest.approx(0.75, abs=0.05)


def test_our_reader_agrees_with_xarray_and_no_sky_repeats(original):
    skies = []
    for split in SPLITS:
        data = read_with_xarray(original, split)
        chunks = pickle.loads(pickle.dumps(open_store(original).split(split)))
        read = [chunks.read(index) for index in range(len(chunks.sizes))]
        assert [len(chunk.maps) for chunk in read] == chunks.sizes
        np.testing.assert_array_equal(np.concatenate([chunk.maps for chunk in read]), data.maps)
        skies += data.sky.values.tolist()
    assert len(set(skies)) == 4620


def test_the_forecast_size_is_the_size_on_disk(original, files_of):
    on_disk = sum(map(len, files_of(original).values()))
    assert store_bytes(EXPERIMENT) == pytest.approx(on_disk, rel=0.03)


def test_tables_of_any_shape_and_type_come_back(tmp_path, rng):
    tables = {
        "a": np.array(2.5),
        "a/nodes": rng.normal(size=(3, 4)).T,
        "empty": np.zeros((0, 3)),
        "complex": np.array([1 + 2j]),
        "big-endian": np.arange(3, dtype=">i4"),
        "small": np.array([0, 255], np.uint8),
    }
    record = Record.new(EXPERIMENT, "", tables, imported=False, has_response=False)
    for name, content in static_files(record, np.ones(192), tables).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(content)
    ours = Record.read(as_path(tmp_path)).read_tables(as_path(tmp_path))
    for name, table in tables.items():
        assert ours[name].shape == table.shape
        np.testing.assert_array_equal(ours[name], table)
        theirs = zarr.open_array(tmp_path / "tables" / name.replace("/", "."))
        np.testing.assert_array_equal(theirs[...], table)


def flip_a_bit(path):
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 1
    path.write_bytes(content)


DAMAGE = {
    "is missing": os.unlink,
    "has 100 of": lambda path: os.truncate(path, 100),
    "fails its checksum": flip_a_bit,
}


@pytest.mark.parametrize("fault", DAMAGE)
@pytest.mark.parametrize("chunk", ["train/maps/c/2/0/0", "train/params/c/2/0"])
def test_damage_is_named_and_repaired(original, copy, files_of, fault, chunk, capsys):
    DAMAGE[fault](copy / chunk)
    untouched = (copy / "train/maps/c/1/0/0").stat()
    with pytest.raises(InputError, match=f"{chunk} .* {fault}.*cmbforge simulate"):
        open_store(copy).split("train").read(2)
    simulate(EXPERIMENT, copy)
    assert chunk in capsys.readouterr().err
    assert (copy / "train/maps/c/1/0/0").stat().st_mtime_ns == untouched.st_mtime_ns
    assert files_of(copy) == files_of(original)


def test_a_large_store_is_checked_by_tasks(original, copy, files_of, monkeypatch, capsys):
    monkeypatch.setattr("cmbforge.platform.store.checking.CHECKED_IN_PLACE_BYTES", 0)
    monkeypatch.setattr("cmbforge.platform.store.checking.CHUNKS_PER_CHECK", 2)
    monkeypatch.setattr("cmbforge.platform.store.chunks.ChunkedArray.read", refuse_samples)
    flip_a_bit(copy / "val/maps/c/1/0/0")
    simulate(EXPERIMENT, copy)
    assert "val/maps/c/1/0/0" in capsys.readouterr().err
    assert files_of(copy) == files_of(original)


def refuse_samples(array, *arguments, read=ChunkedArray.read):
    assert array.name.partition("/")[0] not in SPLITS
    return read(array, *arguments)


def test_a_node_with_other_maps_at_the_same_path_is_refused(original, tmp_path):
    store = simulate(load_experiment(EXPERIMENT, ["data={train: 2, val: 2, test: 2}"]), tmp_path)
    store.require_visible()
    for path in (original, tmp_path / "absent"):
        with pytest.raises(InputError, match="does not see the store"):
            _ChunkWriter(replace(store, path=as_path(path)), None).write([("val", 0)])


@pytest.mark.parametrize("name", ["mask/c/0", "tables/mask/c/0", "val/maps/zarr.json"])
def test_damage_beside_the_samples_is_repaired(original, copy, files_of, name, no_tasks):
    flip_a_bit(copy / name)
    simulate(EXPERIMENT, copy)
    assert files_of(copy) == files_of(original)


def test_xarray_sees_a_missing_chunk_as_nan(copy):
    (copy / "test/maps/c/0/0/0").unlink()
    assert np.isnan(read_with_xarray(copy, "test").maps).all()


def test_a_whole_store_needs_no_work_whatever_the_network(original, copy, files_of, no_tasks):
    simulate(load_experiment(EXPERIMENT, ["training.epochs=3", "model.name=nnhealpix"]), copy)
    assert files_of(copy) == files_of(original)


def test_a_changed_experiment_is_refused_with_its_keys(original, copy, files_of, no_tasks):
    changed = load_experiment(EXPERIMENT, ["seed=5", "instrument.noise.sigma=2"])
    with pytest.raises(InputError, match=r"noise\.sigma \(was 0\.5, now 2\.0\), seed \(was 1"):
        simulate(changed, copy)
    assert files_of(copy) == files_of(original)


def test_a_changed_input_file_is_refused(tmp_path):
    beam = tmp_path / "beam.txt"
    experiment = load_experiment(EXPERIMENT, [f"instrument.beam_table={beam}", "data.train=9"])
    np.savetxt(beam, np.c_[np.arange(20), 0.99 ** np.arange(20)])
    simulate(experiment, tmp_path / "store")
    np.savetxt(beam, np.c_[np.arange(20), 0.98 ** np.arange(20)])
    with pytest.raises(InputError, match="differs in the contents of"):
        simulate(experiment, tmp_path / "store")


@pytest.mark.parametrize(
    ("change", "message"), [({"cmbforge_format": 99}, "upgrade"), ({"inputs": "0"}, "damaged")]
)
def test_a_newer_or_edited_store_is_refused(copy, change, message):
    root = json.loads((copy / "zarr.json").read_text())
    root["attributes"] |= change
    (copy / "zarr.json").write_text(json.dumps(root))
    with pytest.raises(InputError, match=message):
        open_store(copy)


@pytest.mark.parametrize("name", ["notes.txt", "zarr.json"])
def test_a_foreign_folder_is_left_alone(tmp_path, files_of, name, no_tasks):
    (tmp_path / name).write_bytes(b'{"attributes": {}}')
    with pytest.raises(InputError, match=f"other files, such as {name}"):
        simulate(EXPERIMENT, tmp_path)
    assert files_of(tmp_path) == {name: b'{"attributes": {}}'}


def test_a_store_too_large_for_the_disk_is_refused_first(tmp_path, no_tasks):
    with pytest.raises(InputError, match=r"needs .* free"):
        simulate(load_experiment("tau", [f"data.train={10**13}"]), tmp_path / "a" / "store")
    assert not any(tmp_path.iterdir())


def test_a_failed_run_resumes_and_a_dead_worker_is_replaced(
    fragile, plugin_folder, tmp_path, files_of
):
    undisturbed = simulate(fragile, tmp_path / "undisturbed")
    assert undisturbed.split("test").read(0).response.shape == (20, 1, 192)
    (plugin_folder / "fault").write_text("refuse")
    with pytest.raises(InputError) as caught:
        simulate(fragile, tmp_path / "store", workers=1)
    assert (caught.type, str(caught.value)) == (InputError, "Stopped half-way: run again.")
    with pytest.raises(InputError, match="incomplete"):
        open_store(tmp_path / "store")
    first = tmp_path / "store/train/maps/c/0/0/0"
    written_at = first.stat().st_mtime_ns
    (plugin_folder / "fault").write_text("die")
    simulate(fragile, tmp_path / "store")
    assert not (plugin_folder / "fault").exists()
    assert first.stat().st_mtime_ns == written_at
    assert files_of(tmp_path / "store") == files_of(tmp_path / "undisturbed")


def test_a_failure_before_any_map_does_not_block_the_corrected_command(
    fragile, plugin_folder, original, tmp_path, files_of
):
    (plugin_folder / "fault").write_text("at once")
    with pytest.raises(InputError, match="cannot be solved"):
        simulate(fragile, tmp_path)
    simulate(EXPERIMENT, tmp_path)
    assert files_of(tmp_path) == files_of(original)


@pytest.fixture
def healpy_files(tmp_path, rng):
    """Twelve skies seen twice each, in mK and RING order, as FITS and .npy in turn."""
    maps = rng.normal(size=(24, 192))
    rows = ["file,sky,ell_p"]
    for number, values in enumerate(maps):
        name = f"{number}.fits" if number % 2 else f"{number}.npy"
        if number % 2:
            healpy.write_map(tmp_path / name, values / 1000, column_units="mK", dtype=np.float64)
        else:
            np.save(tmp_path / name, values / 1000)
        rows.append(f"{name},sky{number // 2},{3 + number / 8}")
    (tmp_path / "table.csv").write_text("\n".join(rows))
    return healpy.reorder(maps, r2n=True)


def run_import(folder, *overrides, unit="mK"):
    experiment = load_experiment(EXPERIMENT, ["data={train: 8, val: 2, test: 2}", *overrides])
    options = MapOptions(unit=unit, ordering="ring")
    return import_maps(experiment, folder, folder / "table.csv", folder / "store", options=options)


def test_imported_maps_keep_their_parameters_and_their_skies_together(
    healpy_files, tmp_path, files_of
):
    store = run_import(tmp_path)
    assert store.imported
    assert store.experiment.data == DataSettings(train=16, val=4, test=4)
    seen = []
    for split in SPLITS:
        samples = store.split(split).read(0)
        numbers = np.rint((samples.parameters[:, 0] - 3) * 8).astype(int)
        expected = np.array(healpy_files)[numbers] * store.mask
        np.testing.assert_allclose(samples.maps[:, 0], expected, atol=1e-5)
        assert set(numbers) == set(numbers ^ 1)
        seen += numbers.tolist()
    assert sorted(seen) == list(range(24)) != seen
    whole = files_of(tmp_path / "store")
    (tmp_path / "store/val/maps/c/0/0/0").unlink()
    run_import(tmp_path)
    assert files_of(tmp_path / "store") == whole


def test_faults_of_an_import_are_found_before_it_starts(healpy_files, tmp_path, no_tasks):
    with pytest.raises(InputError, match=r"9\.fits ell_p = 4\.125, outside its prior"):
        run_import(tmp_path, "sky.priors.ell_p=[3, 4]")
    with pytest.raises(InputError, match="no column 'tau'"):
        run_import(tmp_path, "sky.priors.tau=[0, 1]")
    with pytest.raises(InputError, match="unit"):
        run_import(tmp_path, unit="furlong")
    (tmp_path / "5.fits").unlink()
    with pytest.raises(InputError, match=r"5\.fits does not exist"):
        run_import(tmp_path)
    assert not (tmp_path / "store").exists()


@given(st.lists(st.integers(1, 6), min_size=4, max_size=30), st.tuples(*[st.integers(2, 99)] * 3))
def test_every_row_is_in_one_split_with_all_of_its_sky(repeats, shares):
    skies = np.repeat(np.arange(len(repeats)), repeats)
    proportions = DataSettings(**dict(zip(SPLITS, shares, strict=True)))
    rows = split_by_sky(skies, proportions, rng=np.random.default_rng(1))
    assert sorted(np.concatenate(list(rows.values()))) == list(range(len(skies)))
    assert sum(len(set(skies[split])) for split in rows.values()) == len(repeats)
    assert len(rows["train"]) >= 1 and len(rows["val"]) >= 1 and len(rows["test"]) >= 2


def test_a_small_mask_takes_only_its_share_of_the_disk(tmp_path):
    experiment = load_experiment(EXPERIMENT, ["sky.nside=16", "instrument.mask.fsky=0.1"])
    store = simulate(experiment, tmp_path / "store")
    on_disk = sum(file.stat().st_size for file in store.path.glob("train/maps/c/*/0/0"))
    assert on_disk == pytest.approx(4 * 3500 * store.mask.sum(), rel=0.08)
    first = store.split("train").read(0).maps
    assert np.array_equal(first, build_simulator(experiment).simulate(1, "train", range(256)).maps)
    assert np.array_equal(xarray.open_zarr(store.path, group="train").maps[:256], first)
    chunk = store.path / "train/maps/c/0/0/0"
    chunk.write_bytes(chunk.read_bytes()[:-9])
    with pytest.raises(InputError, match="fails its checksum"):
        store.split("train").read(0)
