import pytest
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.platform.experiment.loading import experiment_yaml, load_experiment
from cmbforge.platform.presets import preset_files
from cmbforge.simulations.errors import InputError

CLEAN = """\
extends: tau
sky:
  fields: QU
  priors: {tau: [0.04, 0.07]}
training: {learning_rate: 0.001}
data: {train: 1000}
"""


def load_text(folder, text, overrides=(), encoding="utf-8"):
    path = folder / "experiment.yaml"
    path.write_bytes(text.encode(encoding))
    return load_experiment(path, overrides)


@pytest.mark.parametrize("name", preset_files())
def test_a_resolved_preset_reads_back_as_itself(name, tmp_path):
    preset = load_experiment(name)
    assert load_text(tmp_path, experiment_yaml(preset)).resolved() == preset.resolved()


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (CLEAN, "utf-8-sig"),
        (CLEAN, "utf-16"),
        (CLEAN.replace("\n", "\r\n"), "utf-8"),
        (CLEAN.replace("QU", "qu"), "utf-8"),
        (CLEAN.replace("0.001", "1e-3").replace("1000", "1e3").replace("0.04", "4E-2"), "utf-8"),
        (CLEAN.replace("1000", "1_000"), "utf-8"),
        (f"---\n# τ, in µK\n{CLEAN}\n\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(text, encoding, tmp_path):
    assert load_text(tmp_path, text, encoding=encoding) == load_text(tmp_path, CLEAN)


def test_paths_count_from_the_file_that_names_them(tmp_path, monkeypatch):
    (tmp_path / "base").mkdir()
    (tmp_path / "base" / "base.yaml").write_text("extends: tau\ninstrument: {mask: {path: m.fits}}")
    monkeypatch.chdir(tmp_path.parent)
    text = "extends: base/base.yaml\ninstrument: {noise: {variance_map: v.fits}}"
    instrument = load_text(tmp_path, text, ["instrument.beam_table=007"]).instrument

    assert instrument.mask.path == str(tmp_path / "base" / "m.fits")
    assert instrument.noise.variance_map.path == str(tmp_path / "v.fits")
    assert instrument.beam_table.path == str(tmp_path.parent / "007")


def test_an_override_drops_what_it_supersedes():
    cut = load_experiment("planck-amplitude", ["instrument.mask.fsky=0.5"]).instrument.mask
    quiet = load_experiment("tau-realistic", ["instrument.channels.1.noise.sigma=2"])
    other = load_experiment("tau", ["model.width=9", "model.name=nnhealpix"])
    swapped = load_experiment("tau", ["sky.priors.r=[0, 1]", "sky.priors.tau=null"])

    assert (cut.fsky, cut.galactic_cut_deg) == (0.5, None)
    assert [c.noise.uk_arcmin for c in quiet.instrument.channels] == [118, None]
    assert other.model.options == {}
    assert swapped.sky.priors == {"r": (0, 1)}


def test_an_override_keeps_the_inherited_cosmology_and_lets_lmax_follow_nside(tmp_path):
    tilted = load_experiment("fnl", ["sky.cosmology.ns=1"]).sky.cosmology
    finer = load_text(tmp_path, experiment_yaml(load_experiment("tau")), ["sky.nside=64"])

    assert (tilted["ns"], tilted["H0"]) == (1, 70.1)
    assert finer.sky.band_limit == 191


@given(sigma=st.floats(1e-12, 1e12))
def test_any_number_survives_an_override(sigma):
    experiment = load_experiment("peak-t", [f"instrument.noise.sigma={sigma!r}"])
    assert experiment.instrument.noise.sigma == sigma


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("sky.nsdie=8", "In sky, .*'nsdie'; did you mean 'nside'"),
        ("instrument.noise.sgima=1", "did you mean 'sigma'"),
        ("instrument.noise.sigma=-1", "instrument.noise.sigma, .*greater than or equal to 0"),
        ("instrument.noise.sigma=[1, 2, 3]", "one for each of QU"),
        ("instrument.noise={sigma: 1, uk_arcmin: 2}", "exclude each other"),
        ("instrument.noise.spectrum=n.txt", "kind: Cl"),
        ("instrument.calibration=[-0.01, 0.01]", "range of a gain"),
        ("model.channels=32", "follows from the sky"),
        ("sky.nside=12", "power of two"),
        ("sky.nside=65536", "1024"),
        ("sky.lmax=100000", "4096"),
        ("sky.priors.tau=[0.08, 0.03]", "low below high"),
        ("sky.priors.tau=[0, .inf]", "finite"),
        ("sky.fields=EB", "'T', 'QU' or 'TQU'"),
        ("seed", "key.path=value"),
    ],
)
def test_a_wrong_setting_is_named(override, message):
    with pytest.raises(InputError, match=message):
        load_experiment("tau", [override])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "holds no settings"),
        ("seed: 1", "has no sky"),
        ("extends: tua", "did you mean 'tau'"),
        ("extends: experiment.yaml", "extends itself"),
        ("extends: tau\nseed: 1\nseed: 2", "line 3: 'seed' is set twice"),
        ("extends: tau\nsky:\n\tnside: 8", "line 3"),
        ("sky: &a [*a]", "over 100,000 values"),
        ("#" * 1_000_001, "limit for an experiment file"),
    ],
    ids=lambda value: value[:20],
)
def test_a_wrong_file_is_named(text, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_text(tmp_path, text)


def test_differences_name_the_keys():
    before = load_experiment("tau")
    after = load_experiment("tau", ["sky.lmax=47", "seed=2", "training.epochs=1"])
    assert after.differences(before, ("seed", "sky")) == ["seed (was 1, now 2)"]
