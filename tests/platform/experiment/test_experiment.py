import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from cmbforge.platform.experiment.loading import (
    experiment_yaml,
    load_experiment,
    validate_experiment,
)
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
        (CLEAN.replace("sky:", "model: {name: Harmonic}\nsky:\n  model: CMB"), "utf-8"),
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


@pytest.mark.parametrize(
    ("key", "value", "message"),
    [
        ("instrument.noise", "{sigma:5}", "write 'sigma: 5'"),
        ("instrument.noise", "{uk_arcmin=10}", "write 'uk_arcmin: 10'"),
        ("instrument.mask", "{fsky:0.5}", "write 'fsky: 0.5'"),
        ("instrument.noise", "{sigma: 0,5}", "a comma cuts '5' off"),
        ("data", "{train: 40,000}", "a comma cuts '000' off"),
        ("data.train", "40,000", "no plain number"),
        ("data.train", "40.000", "no plain number"),
        ("training.minutes", "1:30", "no plain number"),
        ("instrument.noise", "sigma:5", "as {key: value}"),
        ("instrument.noise", "{sigma: }", "'sigma' has no value"),
        ("instrument.noise.sigma", "", "has no value|sets nothing"),
        ("instrument.noise.sgima", "null", "did you mean 'sigma'"),
        ("instrumnet", "null", "did you mean 'instrument'"),
        ("instrument.noise.sigma", "yes", "give a number"),
        ("instrument.noise.sigma", "[1, true]", "give a number"),
        ("seed", "off", "give a number"),
        ("sky.priors.tau", "[no, 1]", "give a number"),
        ("sky.cosmology.ns", "high", "In sky.cosmology.ns, .*valid number"),
        ("sky.cosmology.r", "true", "give a number"),
        ("search.training.epochs", "{low: true, high: 3}", "give a number"),
        ("sky.lensing", "maybe", "valid boolean"),
        ("seed", "2024-13-45", "valid integer"),
        ("sky.priors.tau", "[0,03, 0,08]", "one number or two"),
        ("sky.priors.r", "[0,05]", "one number or two"),
        ("search.training.learning_rate", "[0,1, 0,5]", "one number or two"),
        ("sky.priors.tua", "null", "nothing sets it"),
        ("sky.cosmology", "{ns:1}", "write 'ns: 1'"),
        ("sky.cosmology.nss", "null", "nothing sets it"),
        ("model", "{width:8}", "write 'width: 8'"),
        ("model.dropout", "0,2", "no plain number"),
        ("model.dropout", "1e999", "finite"),
        ("model.widht", "null", "nothing sets it"),
        ("sky.options", "{pivot=10}", "write 'pivot: 10'"),
        ("search.training.epocs", "null", "did you mean 'epochs'"),
        ("instrument.noise.knee", "15", "no level of noise"),
        ("instrument.channels", "[{noise: {scan_contrast: 4}}]", "channels.0.* no level of noise"),
        ("instrument.noise", "{sigma: 1, slope: 2}", "no knee"),
        ("instrument.mask", "{galactic_cut_deg: 20, frame: ecliptic}", "frame does nothing"),
        ("instrument.remove_dipole", "true", "does nothing to Q and U"),
        ("sky", "{spectrum: {path: cl.txt, kind: Cl}, lensing: true}", "lensing does nothing"),
        ("sky", "{model: peak, cosmology: wmap5}", "cosmology does nothing"),
    ],
)
def test_a_setting_that_would_not_mean_what_it_looks_like(key, value, message, tmp_path):
    lines = [f"{'  ' * depth}{name}:" for depth, name in enumerate(key.split("."))]
    with pytest.raises(InputError, match=message):
        load_text(tmp_path, "\n".join(["extends: tau", *lines]) + f" {value}\n")
    with pytest.raises(InputError, match=message):
        load_experiment("tau", [f"{key}={value}"])


@pytest.mark.parametrize("opening", ["", "%YAML 1.1\n---\n"])
def test_settings_mean_what_they_look_like(opening, tmp_path):
    experiment = load_text(
        tmp_path,
        f"""{opening}
        extends: tau
        seed: 010
        sky: {{lensing: on, priors: {{r: [0,1]}}}}
        instrument: {{frequency_ghz: 030, beam_table: null, mask: ~}}
        model: {{name: resnet, align: no, label: 'no', day: 2024-01-01, scale: 1e-5}}
        search: {{training: {{augment: [yes, Off], batch_size: [16,32,64]}}}}
        """,
    )
    assert (experiment.seed, experiment.instrument.frequency_ghz) == (10, 30)
    assert experiment.sky.lensing and experiment.sky.priors["r"] == (0, 1)
    options = {"align": False, "label": "no", "day": "2024-01-01", "scale": 1e-5}
    assert experiment.model.options == options
    assert experiment.search.training == {"augment": [True, False], "batch_size": [16, 32, 64]}
    written = experiment_yaml(experiment)
    assert load_text(tmp_path, written).resolved() == experiment.resolved()
    assert yaml.safe_load(written)["model"]["scale"] == 1e-5


def test_what_is_only_left_over_from_a_parent_or_in_a_record_is_let_be():
    table = "sky={spectrum: {path: cl.txt, kind: Cl}, priors: {tau: null, amplitude: [1, 2]}}"
    assert load_experiment("tau-realistic", [table]).sky.priors == {"amplitude": (1, 2)}
    peak = load_experiment("fnl", ["sky={model: peak, priors: {fnl: null, ell_p: [5, 9]}}"])
    assert peak.sky.priors == {"ell_p": (5, 9)}
    later = load_experiment("tau", ["instrument.noise.knee=9", "instrument.noise.sigma=1"])
    recorded = later.resolved()
    del recorded["instrument"]["noise"]["sigma"]
    assert load_experiment(validate_experiment(recorded), ["seed=2"]).instrument.noise.knee == 9


@pytest.mark.parametrize(
    ("name", "rival"), [("cosmomc_theta", "H0"), ("thetastar", "H0"), ("zrei", "tau")]
)
def test_a_cosmological_parameter_replaces_its_inherited_rival(name, rival):
    changes = [f"sky.cosmology.{name}=0.01", f"sky.cosmology.{rival}=0.02"]
    replaced, restored = (load_experiment("fnl", changes[:n]).sky.cosmology for n in (1, 2))

    assert replaced[name] == 0.01 and rival not in replaced and replaced["ombh2"] == 0.02256
    assert restored[rival] == 0.02 and name not in restored


def test_a_misspelt_cosmology_is_not_changed_into_the_default():
    with pytest.raises(InputError, match="no cosmology named 'wmap7'"):
        load_experiment("tau", ["sky.cosmology=wmap7", "sky.cosmology.ns=1"])


def test_a_path_may_be_quoted_or_unset_in_an_override(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for text in ("null.txt", "'null.txt'", "{path: null.txt}"):
        named = load_experiment("tau", [f"instrument.beam_table={text}"])
        assert named.instrument.beam_table.path == str(tmp_path / "null.txt")
    for text in ("null", "NULL", "~"):
        assert not load_experiment(named, [f"instrument.beam_table={text}"]).instrument.beam_table


@pytest.mark.parametrize("kind", ["dl", "D_l", "D_ell", "Dℓ"])
def test_the_kind_of_a_spectrum_as_it_is_spelled(kind):
    noise = f"instrument.noise.spectrum={{path: n.txt, kind: {kind}}}"
    assert load_experiment("tau", [noise]).instrument.noise.spectrum.kind == "Dl"
