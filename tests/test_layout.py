import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]


def test_the_platform_folder_does_not_shadow_the_standard_library():
    assert not (ROOT / "platform" / "__init__.py").exists()
    subprocess.run(
        [sys.executable, "-c", "import uuid, platform; platform.system()"], cwd=ROOT, check=True
    )


def test_training_runs_without_the_other_dependencies():
    script = """
import sys
for name in "ray zarr xarray pydantic typer rich camb ducc0 emcee safetensors".split():
    sys.modules[name] = None
import numpy as np
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.loop import fit
from cmbforge.training.recipe import Recipe
from cmbforge.training.data.survey import Survey

rng = np.random.default_rng(0)
for name, nside in [("nnhealpix", 4), ("harmonic", 4), ("harmonic", 32)]:
    maps = rng.standard_normal((8, 1, 12 * nside**2), dtype=np.float32)
    data = ChunksInMemory([Samples(maps, rng.random((8, 1)), np.arange(8))])
    estimator = NeuralEstimator(Design(name, nside, "T", 1, {"x": (0, 1)}))
    estimator.adapt(Survey(np.arange(maps.shape[-1]) > 15), maps)
    print(fit(estimator, data, data, Recipe(epochs=1)).steps)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.stdout.split() == ["1"] * 3, result.stderr


def test_help_imports_no_heavy_library():
    script = "import sys, cmbforge.platform.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "torch", "ray", "pydantic"} & set(loaded)
