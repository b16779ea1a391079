"""The manual's plug-ins, and parts that are added as one file."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import xarray
from scipy import stats

from cmbforge import InputError, evaluate, load_experiment, load_model, open_store, simulate
from cmbforge.platform.assembly import build_simulator
from cmbforge.simulations import priors, skies
from cmbforge.simulations.least_squares import analyse
from cmbforge.simulations.parts import Room

MANUAL = Path(__file__).resolve().parents[3] / "docs" / "own-models.md"
NAMED_BLOCK = re.compile(r"```\w+\n# (\S+\.(?:py|yaml))\n(.*?)```", re.S)

STRIPES = """
import numpy as np

class Stripes:
    has_classes = True

    def __init__(self, nside):
        self.cells = np.arange(12 * nside**2)

    def draw_labelled(self, split, samples, *, rng):
        labels = rng.integers(2, size=len(samples))
        maps = np.float32(self.cells % 2 == labels[:, None, None])
        return maps, labels, 3 * samples + ["train", "val", "test"].index(split)
"""


@pytest.fixture
def own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in ("my_models", "my_parts", "stripes"):
        sys.modules.pop(name, None)


@pytest.mark.slow
def test_all_six_of_the_manuals_plug_ins_run_through_ray(own_folder):
    for name, text in NAMED_BLOCK.findall(MANUAL.read_text("utf-8")):
        Path(name).write_text(text)
    small = ["--set=sky.nside=4", "--set=data={train: 4000, val: 300, test: 300}"]
    command = [Path(sys.executable).with_name("cmbforge"), "run", "parts.yaml", "--out=run"]
    result = subprocess.run([*command, *small, "--address=local"], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr

    scores = json.loads(Path("run/metrics.json").read_text())["estimators"]
    assert scores["network"]["tilt"]["r2"] > 0.5
    assert scores["slope"]["tilt"]["slope"] > 0.5
    train = xarray.open_zarr("run/data.zarr", group="train", chunks=None).load()
    assert stats.kstest(train.params[:, 0], stats.triang(1 / 3, -3, 3).cdf).pvalue > 0.01
    power = train.nuisances.sel(nuisance="foreground_0_power").values
    assert power.max() == pytest.approx(0.02, rel=0.01)
    # The sky has no monopole, so that of the maps holds the haze and the noise alone.
    expected = power * 0.9**-6 + 0.2**2 * 5 / 3 * 4 * np.pi / 192
    monopoles = analyse(train.maps.values, 11)[:, 0, 0]
    assert np.mean(monopoles**2 / expected) == pytest.approx(1, abs=0.08)

    with pytest.raises(InputError, match="--allow my_parts:Triangle"):
        load_model("run", allow=["my_models:Roughness"])
    with pytest.raises(InputError, match="--allow my_parts:Haze --allow my_parts:Glitches"):
        evaluate(
            "run",
            allow=[
                "my_models:Roughness",
                "my_models:PowerLaw",
                "my_parts:Triangle",
                "my_parts:Slope",
            ],
        )


@pytest.mark.slow
def test_a_store_knows_what_a_sky_says_of_itself_without_its_code(own_folder):
    Path("stripes.py").write_text(STRIPES)
    sky = {"model": "stripes:Stripes", "nside": 1, "priors": {"phase": [0, 1]}}
    simulate({"sky": sky, "data": {"train": 9, "val": 2, "test": 2}}, "store")
    del sys.modules["stripes"]

    store = open_store("store")
    samples = store.split("train").read(0)
    assert store.traits.has_classes and "stripes" not in sys.modules
    np.testing.assert_array_equal(samples.maps[:, 0, 1], samples.parameters[:, 0])


def test_a_built_in_part_is_one_more_file(tmp_path, monkeypatch):
    (tmp_path / "flat.py").write_text(
        "import numpy as np\nfrom cmbforge import GaussianSky\n"
        "class Flat(GaussianSky):\n"
        "    def __init__(self, lmax, scale=1): self.ones = scale * np.ones((lmax + 1, 1, 1))\n"
        "    def spectra(self, values): return np.multiply.outer(values['level'], self.ones)\n"
        "PART = Flat"
    )
    (tmp_path / "arcsine.py").write_text(
        "from scipy import stats\nfrom cmbforge import Prior\n"
        "class Arcsine(Prior):\n"
        "    def __init__(self, low, high): self.low, self.high = low, high\n"
        "    distribution = property(lambda p: stats.arcsine(p.low, p.high - p.low))\n"
        "PART = Arcsine"
    )
    for package in (skies, priors):
        monkeypatch.setattr(package, "__path__", [*package.__path__, str(tmp_path)])
    monkeypatch.setattr(Room, "_files", property(Room._files.func))
    sky = {"model": "flat", "nside": 4, "options": {"scale": 2}}
    experiment = load_experiment({"sky": sky | {"priors": {"level": {"arcsine": [1, 3]}}}})
    samples = build_simulator(experiment).simulate(1, "train", range(2000))

    assert samples.parameters.var() == pytest.approx(0.5, rel=0.05)
    assert samples.maps.var() == pytest.approx(2 * 2 * 144 / (4 * np.pi), rel=0.03)
