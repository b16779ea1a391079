"""The manual's files, commands and snippets, in the order that a reader meets them, made small."""

import re
import shlex
from functools import partialmethod
from pathlib import Path

import healpy as hp
import numpy as np
import pytest
from typer.testing import CliRunner

import cmbforge
from cmbforge import Model, load_experiment
from cmbforge.platform.cli import app
from cmbforge.platform.runtime.session import ray_session

ROOT = Path(__file__).resolve().parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

SMALL = ["sky.nside=4", "data={train: 200, val: 40, test: 40}", "training.epochs=1"]
TAKE_AN_EXPERIMENT = ("run", "simulate", "train", "tune", "import", "forecast")
# The maps here are noise, which no model has seen the like of.
EXTRAS = {"predict": ["--force"], "tune": ["--trials=1"]}
# Each has a test of its own, which looks at its results.
ELSEWHERE = ("run tilt.yaml", "evaluate runs/tilt", "reproduce", "run mnist")


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text("utf-8"), re.S)


def commands(page):
    lines = [line for block in blocks(page, "sh") for line in block.splitlines()]
    words = [shlex.split(line, comments=True) for line in lines]
    return [line[1:] for line in words if line[:1] == ["cmbforge"]]


def made_small(function):
    """A function of an experiment, at the size of the commands."""
    if function is load_experiment:
        return lambda *arguments, **named: function(function(*arguments, **named), SMALL)
    return lambda source, *rest, **named: function(load_experiment(source, SMALL), *rest, **named)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """With the files that the manual supposes its reader to have."""
    folder, rng = tmp_path_factory.mktemp("reader"), np.random.default_rng(0)
    latitude = np.abs(hp.pix2vec(16, np.arange(3072))[2])
    hp.write_map(folder / "common_mask.fits", 1.0 * (latitude > 0.2))
    hp.write_map(folder / "dust_100GHz.fits", np.tile(np.exp(-5 * latitude), (3, 1)))
    for name in ("smica.fits", "smica_nside_16.fits", "smica_nside_128.fits"):
        hp.write_map(folder / name, rng.standard_normal(192))
    for ghz in (23, 27, 39, 93, 145, 225, 280, 353):
        hp.write_map(folder / f"{ghz:03}.fits", rng.standard_normal((3, 192)))
    (folder / "end_to_end").mkdir()
    rows = ["file,ell_p"]
    for number in range(14):
        hp.write_map(folder / f"end_to_end/{number}.fits", rng.random(192), column_units="uK")
        rows.append(f"{number}.fits,{5 + number}")
    (folder / "parameters.csv").write_text("\n".join(rows))
    (folder / "my.yaml").write_text("extends: peak-t\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.delenv("RAY_ADDRESS", raising=False)
        with ray_session(lazy=True):
            yield folder


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if commands(page) or blocks(page, "python")],
    ids=lambda page: page.name,
)
def test_a_page_runs(page, folder, monkeypatch):
    monkeypatch.chdir(folder)
    for block in blocks(page, "yaml"):
        if named := re.match(r"# (\S+\.yaml)\n", block):
            Path(named[1]).write_text(block)
    for words in commands(page):
        if " ".join(words).startswith(ELSEWHERE):
            continue
        small = [f"--set={setting}" for setting in SMALL] * (words[0] in TAKE_AN_EXPERIMENT)
        small += ["--set=model.lmin=2"] * bool({"r-clean", "r-ground"} & set(words))
        arguments = [*words, *small, *EXTRAS.get(words[0], [])]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0 and result.stdout, (words, result.output)
    for name in ("load_experiment", "run", "simulate", "train", "tune"):
        monkeypatch.setitem(vars(cmbforge), name, made_small(getattr(cmbforge, name)))
    monkeypatch.setattr(Model, "posterior", partialmethod(Model.posterior, force=True))
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-").lower() for h in headings]
