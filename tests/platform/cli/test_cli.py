"""The installed command, as a user runs it."""

import json
import re
import subprocess
import sys
from pathlib import Path

import healpy as hp
import numpy as np
import pytest

from cmbforge.platform.presets import preset_files

MANUAL = Path(__file__).resolve().parents[3] / "docs" / "own-models.md"


def cmbforge(*arguments, cwd):
    command = [Path(sys.executable).with_name("cmbforge"), *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=600)


def test_presets_are_listed_and_printed(tmp_path):
    listed = cmbforge("presets", cwd=tmp_path).stdout.splitlines()

    assert [line.split()[0] for line in listed] == list(preset_files())
    assert "priors: {tau: [0.03, 0.08]}" in cmbforge("presets", "tau", cwd=tmp_path).stdout


def test_results_are_printed_where_the_locale_is_ascii(tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONIOENCODING", "ascii")
    assert cmbforge("forecast", "peak-t", cwd=tmp_path).stdout.startswith("σ(ell_p) ≥ ")


@pytest.mark.slow
def test_the_forecast_is_the_closed_form(tmp_path):
    result = json.loads(cmbforge("forecast", "peak-t", "--json", cwd=tmp_path).stdout)
    ell = np.arange(48)
    bump = np.exp(-((ell - 12.5) ** 2) / 50)
    information = np.sum((ell + 0.5) * ((ell - 12.5) / 25 * bump / (bump + 1e-5)) ** 2)

    assert result["fisher_sigma"]["ell_p"] == pytest.approx(information**-0.5, rel=2e-3)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("presets tua", "did you mean 'tau'"),
        ("run tau --set sky.nsid=8 --out r", "did you mean 'nside'"),
        ("run tau --set model.widht=8 --out r", "did you mean 'width'"),
        ("simulate peak-t --workers 9999 --out r", "9999"),
        ("simulate tau --set sky.priors.tau=[0,1] --out r", "CAMB cannot solve"),
        ("simulate tau --set instrument.mask.path=m.fits --out r", "m.fits does not exist"),
        ("evaluate r", "no trained model"),
    ],
)
def test_a_mistake_gets_one_sentence_and_leaves_nothing(arguments, message, tmp_path):
    result = cmbforge(*arguments.split(), cwd=tmp_path)

    assert result.returncode == 1
    assert message in result.stderr
    assert (result.stdout, len(result.stderr.splitlines())) == ("", 1)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.slow
def test_the_manuals_own_sky_and_network_run_and_predict(tmp_path):
    for name, text in re.findall(
        r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", MANUAL.read_text(), re.S
    ):
        (tmp_path / name).write_text(text)
    small = ["--set", "sky.nside=4", "--set", "data={train: 4000, val: 300, test: 300}"]
    result = cmbforge("run", "tilt.yaml", *small, "--out", "run", cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "× the exact likelihood" in result.stdout
    metrics = json.loads((tmp_path / "run" / "metrics.json").read_text())
    assert metrics["estimators"]["network"]["tilt"]["r2"] > 0.7

    ell, m = hp.Alm.getlm(11)
    alm = np.random.default_rng(0).standard_normal((len(m), 2)) @ [1, 1j] / np.sqrt(2)
    sky = hp.alm2map(alm * (ell >= 2) * (ell.clip(1) / 10) ** -1.0, 4)
    np.save(tmp_path / "two.npy", [[sky], [1000 * sky]])
    allowed = [
        f"--allow={name}"
        for name in re.findall(r"\w+:[A-Z]\w+", (tmp_path / "tilt.yaml").read_text())
    ]
    result = cmbforge(
        "predict",
        "run",
        "two.npy",
        "--unit=uK",
        "--ordering=ring",
        "--json",
        *allowed,
        cwd=tmp_path,
    )
    good, bad = json.loads(result.stdout)

    assert result.returncode == 1
    assert abs(good["parameters"]["tilt"]["mean"] + 2) < 3 * good["parameters"]["tilt"]["sigma"]
    assert (bad["in_distribution"], bad["parameters"]) == (False, None)


@pytest.mark.slow
def test_a_small_run_prints_nothing_but_its_progress_and_its_result(tmp_path):
    small = ["--set=sky.nside=2", "--set=data={train: 200, val: 20, test: 20}"]
    result = cmbforge("run", "peak-t", *small, "--out=run", cwd=tmp_path)
    assert result.returncode == 0 and "Report:" in result.stdout
    titles = {line.partition(":")[0] for line in result.stderr.splitlines()}
    assert titles == {
        "Simulating maps",
        "Setting up the weighting",
        "Summarising maps",
        "Training",
        "Evaluating",
    }
