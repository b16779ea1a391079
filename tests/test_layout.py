import ast
import subprocess
import sys
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
SOURCE = {
    str(path.relative_to(ROOT)): ast.parse(path.read_bytes())
    for folder in ("simulations", "training", "analysis", "platform")
    for path in (ROOT / folder).rglob("*.py")
}


def public(node, *kinds):
    return [each for each in node.body if isinstance(each, kinds) and each.name[0] != "_"]


CLASSES = [each for module in SOURCE.values() for each in public(module, ast.ClassDef)]


def is_described(method, owner):
    """By itself, or where a base class has it."""
    bases = [each for each in CLASSES if each.name in map(ast.unparse, owner.bases)]
    own = [each for each in public(owner, ast.FunctionDef) if each.name == method]
    return any(map(ast.get_docstring, own)) or any(is_described(method, base) for base in bases)


def test_every_public_name_has_a_docstring():
    bare = [name for name, module in SOURCE.items() if not ast.get_docstring(module)]
    for module in SOURCE.values():
        names = public(module, ast.ClassDef, ast.FunctionDef)
        described = {each.name for each in names if ast.get_docstring(each)}
        bare += {each.name for each in names} - described
    for owner in CLASSES:
        methods = [each.name for each in public(owner, ast.FunctionDef)]
        bare += [f"{owner.name}.{name}" for name in methods if not is_described(name, owner)]
    assert bare == []


def test_no_two_classes_share_a_name():
    assert [name for name, count in Counter(c.name for c in CLASSES).items() if count > 1] == []


def test_the_platforms_loose_files_are_its_commands():
    commands = "run simulate train evaluate tune predict forecast reproduce importing noise_command"
    assert {path.stem for path in (ROOT / "platform").glob("*.py")} == set(commands.split())


def test_the_platform_folder_does_not_shadow_the_standard_library():
    assert not (ROOT / "platform" / "__init__.py").exists()
    subprocess.run(
        [sys.executable, "-c", "import uuid, platform; platform.system()"], cwd=ROOT, check=True
    )


def test_training_runs_without_the_other_dependencies():
    script = """
import sys
for name in "ray zarr xarray pydantic typer rich camb ducc0 emcee safetensors zuko".split():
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
