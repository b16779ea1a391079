"""Imported simulations get the checks that our own have by construction."""

import healpy as hp
import numpy as np
import pytest
from typer.testing import CliRunner

from cmbforge.platform.assembly.observed import read_sky
from cmbforge.platform.cli import app
from cmbforge.platform.experiment.loading import load_experiment, validate_experiment
from cmbforge.platform.files.maps import MapOptions
from cmbforge.platform.importing import import_maps
from cmbforge.platform.models import seen_skies
from cmbforge.platform.store import open_store
from cmbforge.platform.store.import_listing import list_arrays, stacked
from cmbforge.platform.store.import_memory import hold_maps
from cmbforge.simulations.conventions import SPLITS
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import Samples

EXPERIMENT = validate_experiment(
    {
        "sky": {"nside": 4, "priors": {"amplitude": [0.5, 1.5]}},
        "data": {"train": 2, "val": 1, "test": 2},
    }
)
COUNT = 180
ROWS = np.arange(COUNT)
GRID = np.linspace(0.5, 1.5, 12)[ROWS % 12]


@pytest.fixture
def skies(rng):
    return rng.standard_normal((COUNT, 192))


@pytest.fixture
def values(rng):
    return rng.uniform(0.5, 1.5, COUNT)


@pytest.fixture
def bring(tmp_path, rng):
    """Writes maps with fresh noise and their table, and imports them."""

    def bring(skies, values, *overrides, name="store", noise=0.2, **columns):
        maps = np.sqrt(values)[:, None] * skies + noise * rng.standard_normal(skies.shape)
        files = [f"{name}-{number}.npy" for number in range(len(maps))]
        for file, own in zip(files, maps, strict=True):
            np.save(tmp_path / file, own)
        columns = {"file": files, "amplitude": values, **columns}
        rows = [columns, *zip(*columns.values(), strict=True)]
        (tmp_path / f"{name}.csv").write_text("\n".join(",".join(map(str, row)) for row in rows))
        return again(tmp_path, *overrides, name=name)

    return bring


def again(folder, *overrides, name="store"):
    experiment, options = load_experiment(EXPERIMENT, overrides), MapOptions("uK", "nested")
    return import_maps(experiment, folder, folder / f"{name}.csv", folder / name, options=options)


def read(store, split):
    chunks = store.split(split)
    return Samples.join([chunks.read(index) for index in range(len(chunks.sizes))])


@pytest.mark.parametrize("repeated_values", [True, False])
@pytest.mark.parametrize(
    "columns", [{}, {"cmb_seed": ROWS // 6}, {"sky": ROWS}, {"sky": ROWS // 2}]
)
def test_shared_skies_go_into_one_split(bring, skies, values, columns, repeated_values):
    truth = ROWS // 6
    store = bring(skies[truth], values[truth] if repeated_values else values, **columns)
    splits = [read(store, split) for split in SPLITS]
    held = [(samples.maps[:, 0] @ skies.T).argmax(axis=1) for samples in splits]
    assert [len(set(own)) for own in held] == [12, 6, 12]
    assert sorted(np.concatenate(held)) == list(truth)
    assert [len(set(samples.sky)) for samples in splits] == [12, 6, 12]


@pytest.mark.parametrize("lost", ["val/maps/c/0/0/0", "tables/found_skies/c/0"])
def test_a_store_with_found_skies_is_repaired(bring, skies, values, tmp_path, files_of, lost):
    bring(skies[ROWS // 6], values)
    whole = files_of(tmp_path / "store")
    (tmp_path / "store" / lost).unlink()
    again(tmp_path)
    assert files_of(tmp_path / "store") == whole


def test_distinct_skies_on_a_grid_are_read_once(bring, skies, monkeypatch):
    calls = []
    monkeypatch.setattr(
        "cmbforge.platform.store.import_source.read_sky", lambda *x: calls.append(x) or read_sky(*x)
    )
    store = bring(skies + 20 * skies[0] ** 2 / np.sqrt(GRID)[:, None], GRID)
    assert sum(len(set(read(store, split).sky)) for split in SPLITS) == COUNT
    assert len(calls) == COUNT + 1  # and one as a trial


def test_sets_that_cannot_be_divided_or_learned_from_are_refused(bring, skies, values, tmp_path):
    with pytest.raises(InputError, match="same pattern at each value of amplitude"):
        bring(skies[0 * ROWS], values)
    with pytest.raises(InputError, match=r"180 of the 180 maps .* tied together"):
        bring(skies[ROWS // 6], values, sky=ROWS % 7)
    with pytest.raises(InputError, match=r"180 of the 180 maps .* tied together"):
        bring(skies[0] / np.sqrt(values)[:, None], values, noise=0)
    with pytest.raises(InputError, match="takes only 3 value"):
        bring(skies, 0.5 + ROWS % 3 / 2)
    with pytest.raises(InputError, match="incomplete"):
        open_store(tmp_path / "store")
    assert bring(skies, values).experiment.data.train == 72


def test_the_maps_may_follow_the_amplitude_of_dust(bring, skies, values):
    dusty = skies + np.sqrt(values)[:, None] * 5 * skies[0] ** 2
    with pytest.raises(InputError, match="call it amplitude_template"):
        bring(dusty, values)
    for name in ("A_d", "amplitude_template"):
        priors = f"sky.priors={{amplitude: null, {name}: [0.5, 1.5]}}"
        assert bring(dusty, values, priors, name=name, **{name: values}).experiment.data.val == 36


def test_values_that_fill_a_part_of_the_prior_are_refused_with_the_cure(
    bring, skies, rng, tmp_path
):
    with pytest.raises(InputError, match=r"narrow sky\.priors\.amplitude to") as caught:
        bring(skies, rng.uniform(0.98, 1.02, COUNT))
    assert not (tmp_path / "store").exists()
    cure = str(caught.value).partition("simulated, ")[2].partition(", or")[0]
    assert again(tmp_path, f"sky.priors.amplitude={cure}").imported


@pytest.mark.parametrize("noise", [0.2, 1.5])
def test_a_model_knows_its_skies_under_other_names_values_and_noise(bring, skies, values, noise):
    first = bring(skies, values, noise=noise)
    tables = seen_skies.tables_after(first, {})
    seen_skies.require_unseen_test(first, tables)
    rounded = np.array([float(f"{value:.9g}") for value in values])
    second = bring(skies[::-1], rounded[::-1], name="second", noise=noise)
    with pytest.raises(InputError, match=r"has learned from \d+ of the test skies"):
        seen_skies.require_unseen_test(second, tables)


def test_under_another_mask_skies_are_known_by_ids_and_rounded_values(bring, skies, values, rng):
    tables = seen_skies.tables_after(bring(skies, values, sky=ROWS), {})
    changes = "seed=2", "instrument.mask.fsky=0.8"
    others = bring(skies[::-1], rng.uniform(0.5, 1.5, COUNT), *changes, name="b", sky=ROWS)
    seen_skies.require_unseen_test(others, tables)
    rounded = bring(skies, values.round(6), *changes, name="c", sky=ROWS)
    with pytest.raises(InputError, match="has learned from"):
        seen_skies.require_unseen_test(rounded, tables)


def test_other_skies_with_the_same_ids_and_values_are_unseen(bring, skies, rng):
    tables = seen_skies.tables_after(bring(skies, GRID, sky=ROWS), {})
    fresh = rng.standard_normal(skies.shape)
    second = bring(fresh, GRID, "seed=2", "data.test=6", name="second", sky=ROWS)
    seen_skies.require_unseen_test(second, tables)
    tables = seen_skies.tables_after(second, tables)
    with pytest.raises(InputError, match="has learned from"):  # in the earlier model's training
        seen_skies.require_unseen_test(bring(skies, rng.permutation(GRID), name="third"), tables)


def test_a_model_with_fingerprints_alone_is_protected_by_them(bring, skies, values):
    train = read(bring(skies, values, sky=ROWS), "train")
    tables = {seen_skies.TABLE: train.sky ^ train.parameters[:, 0].view(np.int64)}
    with pytest.raises(InputError, match="has learned from"):
        seen_skies.require_unseen_test(bring(skies, values, "seed=2", name="b", sky=ROWS), tables)


def test_the_command_imports_a_file_for_each_channel(tmp_path, rng):
    maps, rows = rng.standard_normal((8, 2, 2, 192)), []
    for number, (low, high) in enumerate(maps):
        names = ["Q_ML", "U_ML", "Q_MEAN", "U_MEAN"]
        hp.write_map(tmp_path / f"{number}.fits", [*high, *low], nest=True, column_names=names)
        np.save(tmp_path / f"{number}.npy", high * [[1e-3], [-1e-3]])
        rows.append(f"{number}.fits {number}.npy {0.5 + number / 7}")
    (tmp_path / "table.txt").write_text("\n".join(rows))
    (tmp_path / "two.yaml").write_text(
        "sky: {nside: 4, fields: QU, priors: {amplitude: [0.5, 1.5]}}\n"
        "instrument: {channels: [{frequency_ghz: 100}, {frequency_ghz: 143}]}"
    )
    places = [tmp_path / "two.yaml", tmp_path, tmp_path / "table.txt", "--out", tmp_path / "store"]
    flags = (
        "--table-columns file1,file2,amplitude --ordering nested --unit uK --unit mK "
        "--columns Q_MEAN,U_MEAN --columns 1,2 --polarisation cosmo --polarisation iau"
    )
    result = CliRunner().invoke(app, ["import", *map(str, places), *flags.split()])
    assert result.exit_code == 0, result.exception
    train = read(open_store(tmp_path / "store"), "train")
    numbers = np.rint(7 * (train.parameters[:, 0] - 0.5)).astype(int)
    np.testing.assert_allclose(train.maps, maps[numbers].reshape(-1, 4, 192), rtol=1e-5)


def import_arrays(maps, parameters, out, overrides=None):
    experiment = load_experiment(EXPERIMENT, overrides)
    return import_maps(experiment, maps, parameters, out, unit="uK", ordering="nested")


@pytest.mark.parametrize("shared", [1, 6])
def test_files_arrays_and_memory_give_the_same_samples(bring, skies, values, tmp_path, shared):
    from_files = bring(skies[ROWS // shared], values, sky=ROWS)
    maps = np.array([np.load(tmp_path / f"store-{row}.npy") for row in ROWS])
    before, parameters = maps.copy(), {"amplitude": values}
    from_arrays = import_arrays(maps, parameters, tmp_path / "arrays")
    listed = list_arrays(EXPERIMENT, stacked(maps), parameters)
    held = hold_maps(EXPERIMENT, listed, MapOptions("uK", "nested"), {})
    for split in SPLITS:
        for other in (from_arrays, held):
            np.testing.assert_equal(vars(read(other, split)), vars(read(from_files, split)))
    assert len(set(held.split("test").skies())) == 72 // shared
    np.testing.assert_array_equal(maps, before)


def test_a_store_knows_its_array_by_the_values(skies, values, tmp_path):
    np.save(tmp_path / "all.npy", skies)
    arguments = {"amplitude": values}, tmp_path / "store"
    store = import_arrays(skies, *arguments)
    assert import_arrays(tmp_path / "all.npy", *arguments).identity == store.identity
    skies[-1, -1] += 1
    with pytest.raises(InputError, match="another experiment"):
        import_arrays(skies, *arguments)


def test_the_tail_of_a_normal_prior_is_taken_at_the_cut(skies, rng, tmp_path):
    def bring(name, outlier, **bounds):
        values = np.r_[outlier, rng.normal(1, 0.1, COUNT - 1)]
        prior = {"sky.priors.amplitude": {"normal": (1, 0.1), **bounds}}
        return import_arrays(skies, {"amplitude": values}, tmp_path / name, prior)

    store = bring("tail", 1.55)
    assert max(read(store, split).parameters.max() for split in SPLITS) == pytest.approx(1.4)
    with pytest.raises(InputError, match=r"map 0 amplitude = 1\.65, outside"):
        bring("far", 1.65)
    with pytest.raises(InputError, match=r"map 0 amplitude = 1\.55, outside"):
        bring("bounded", 1.55, bounds=(0, 1.5))
    with pytest.raises(InputError, match="prior"):
        prior = {"sky.priors.amplitude": {"normal": (1, 0.1)}}
        import_arrays(skies, {"amplitude": rng.uniform(0.6, 1.4, COUNT)}, tmp_path / "flat", prior)


def test_the_columns_of_nuisances_are_stored(skies, values, rng, tmp_path):
    tilts, nuisance = rng.uniform(0.9, 1, COUNT), {"ns": (0.9, 1), "tau": (0.04, 0.07)}
    parameters = {"amplitude": values, "ns": tilts}
    store = import_arrays(skies, parameters, tmp_path / "store", {"sky.nuisance": nuisance})
    test = read(store, "test")
    assert store.nuisances == ["ns"]
    np.testing.assert_array_equal(test.nuisances[:, 0], tilts[test.sky])


@pytest.mark.slow
def test_ray_imports_an_array_as_threads_do(skies, values, tmp_path):
    arguments = EXPERIMENT, skies, {"amplitude": values}
    on_ray = import_maps(*arguments, tmp_path / "ray", workers=1, unit="uK", ordering="nested")
    here = import_arrays(*arguments[1:], tmp_path / "here")
    np.testing.assert_equal(vars(read(on_ray, "test")), vars(read(here, "test")))
