"""Whatever an experiment or a table holds, reading it ends in a value or an InputError."""

import io
import os
from contextlib import suppress

import numpy as np
import pytest
from astropy.io import fits
from hypothesis import given, settings
from hypothesis import strategies as st

from cmbforge.platform.experiment.loading import (
    experiment_yaml,
    load_experiment,
    validate_experiment,
)
from cmbforge.platform.experiment.yaml_text import parse_yaml
from cmbforge.platform.files.parameter_table import read_parameters
from cmbforge.platform.files.tables import read_beam, read_noise_spectra, read_spectra
from cmbforge.platform.presets import preset_files
from cmbforge.simulations.errors import InputError

fuzz = settings(max_examples=int(os.environ.get("CMBFORGE_FUZZ_EXAMPLES", 60)))


def words(text):
    return text.split()


NUMBERS = words("0 1 2 3 -1 030 0.5 0,5 1e-9 1e308 -1e308 1e999 1_0 -_ 0x 1:30 .nan nan")
YAML_WORDS = [
    *NUMBERS,
    *words("null ~ yes true 2024-13-45 = << ? - : , [ ] { } ' \" &a *a !!int !!set !x | > # ---"),
    *words("wmap5 peak images QU Cl tau a:b path extends ~nobody-here/ '1:30'"),
    *["\n", "\n  ", "\t", " ", ": ", "\0", '"\\ud800"', "%YAML 1.3\n", "a" * 300, "9" * 5000],
]
KEYS = words("""
    seed extends sky sky.model sky.nside sky.lmax sky.fields sky.cosmology sky.cosmology.zrei
    sky.priors sky.priors.tau sky.spectrum sky.spectrum.kind sky.images.merge sky.images.width_deg
    sky.options sky.options.a instrument.noise instrument.noise.sigma instrument.noise.knee
    instrument.noise.hits instrument.noise.half_rings instrument.mask.path instrument.mask.columns
    instrument.beam_table.columns instrument.channels instrument.channels.0
    instrument.channels.1.noise instrument.foregrounds instrument.calibration data.train model
    model.name model.width training.init_from search.options search.options.graph.width
    search.training.epochs
""")
TABLE_WORDS = [
    *NUMBERS,
    *words('ell TT EE BB TE T P Dl file file2 sky tau note skip a.fits b.npy # , ; | " [ ]'),
    *["", " ", "\t", "\n", "\r", "\0", "TT[K^2]", "[mK^2]", "EE=BB", "dimensionless", "ℓ"],
]
TABLES = [
    "# in uK^2\n# ell TT EE BB TE\n2 900 2 0.1 3\n3 800 2 0.1 -3\n4 700 1 0.1 2\n",
    "0 1 0.01\n1 0.99 0.01\n2 0.98 0.01\n3 0.9 0.01\n",
    'file,sky,tau,note\na.fits,1,0.05,"one\ntwo"\nb.fits,2,0.06,\n',
    "ell;TT\n2;1,5\n3;2,5\n",
]

names = st.sampled_from([*(key.rpartition(".")[2] for key in KEYS), "path", "low", "high"])
values = st.recursive(
    st.sampled_from(YAML_WORDS),
    lambda inner: (
        st.lists(inner, max_size=3).map(lambda items: f"[{', '.join(items)}]")
        | st.lists(st.tuples(names, inner).map(": ".join), max_size=3).map(
            lambda items: f"{{{', '.join(items)}}}"
        )
    ),
    max_leaves=5,
)
cells = st.sampled_from(TABLE_WORDS)
columns = st.none() | st.lists(cells, min_size=1, max_size=5)
units = st.sampled_from([None, "K^2", "dimensionless", "MJy/sr", ""])


@st.composite
def damaged(draw, texts, vocabulary):
    """One of `texts`, with a few stretches replaced by words or by any characters."""
    text = draw(st.sampled_from(texts))
    for _ in range(draw(st.integers(0, 4))):
        start, length = draw(st.integers(0, len(text))), draw(st.integers(0, 8))
        word = draw(st.sampled_from(vocabulary) | st.text(max_size=2))
        text = text[:start] + word + text[start + length :]
    return text


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("fuzz")


def load_and_write_back(source, overrides):
    try:
        experiment = load_experiment(source, overrides)
    except InputError:
        return
    written = parse_yaml(experiment_yaml(experiment), "the copy")
    assert validate_experiment(written).resolved() == experiment.resolved()


def read_in_every_way(path, columns, unit):
    with suppress(InputError):
        assert np.isfinite(read_beam(path, 3, columns=columns)).all()
    with suppress(InputError):
        assert np.isfinite(read_parameters(path, ["tau"], columns=columns).values).all()
    for read, kind in [(read_spectra, "Dl"), (read_noise_spectra, "Cl")]:
        with suppress(InputError):
            spectra = read(path, kind, 3, unit=unit, columns=columns, needed=["TT"])
            assert np.isfinite(list(spectra.values())).all()


@fuzz
@given(text=damaged([path.read_text("utf-8") for path in preset_files().values()], YAML_WORDS))
def test_any_experiment_file(folder, text):
    (folder / "experiment.yaml").write_bytes(text.encode())
    load_and_write_back(folder / "experiment.yaml", ())


@fuzz
@given(
    preset=st.sampled_from(["tau-realistic", "mnist", "fnl"]),
    overrides=st.lists(st.tuples(st.sampled_from(KEYS), values).map("=".join), max_size=3),
)
def test_any_overrides(preset, overrides):
    load_and_write_back(preset, overrides)


@fuzz
@given(text=damaged(TABLES, TABLE_WORDS), columns=columns, unit=units)
def test_any_text_table(folder, text, columns, unit):
    (folder / "table.txt").write_bytes(text.encode())
    read_in_every_way(folder / "table.txt", columns, unit)


@fuzz
@given(
    damage=st.lists(
        st.tuples(st.integers(2880, 4200), st.sampled_from(b" 019AEPX'=-")), max_size=3
    ),
    length=st.just(None) | st.integers(0, 6000),
    columns=columns,
    unit=units,
)
def test_any_fits_table(folder, damage, length, columns, unit):
    table = [fits.Column(name, "D", "uK^2", array=[1, 1, 0.9, 0.8]) for name in ("TT", "T")]
    file = io.BytesIO()
    fits.BinTableHDU.from_columns(table).writeto(file)
    for place, byte in damage:
        file.getbuffer()[place] = byte
    (folder / "table.fits").write_bytes(file.getvalue()[:length])
    read_in_every_way(folder / "table.fits", columns, unit)
