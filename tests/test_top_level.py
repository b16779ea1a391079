import ast
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import cmbforge

FIXED = """run simulate train evaluate tune predict forecast presets reproduce import_maps
measure_noise load_experiment load_model open_store InputError"""


def test_importing_loads_nothing_else():
    script = "import sys, cmbforge; dir(cmbforge); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert [name for name in loaded if name.startswith(("cmbforge", "numpy"))] == ["cmbforge"]


def test_every_name_is_there_without_cobaya(monkeypatch):
    monkeypatch.setitem(sys.modules, "cobaya", None)
    names = {}
    exec("from cmbforge import *", names)
    assert set(FIXED.split()) <= set(names) - {"__builtins__"} <= set(dir(cmbforge))
    assert "CobayaLikelihood" not in dir(cmbforge)
    assert not hasattr(cmbforge, "rnu")


def test_type_checkers_see_the_names_that_python_does():
    tree = ast.parse(Path(cmbforge.__file__).read_text(encoding="utf-8"))
    (block,) = (node for node in tree.body if isinstance(node, ast.If))
    declared = {
        name.asname: line.module.removeprefix("cmbforge.")
        for line in block.body
        for name in line.names
    }
    assert declared == cmbforge._HOMES | cmbforge._WITH_COBAYA


def test_presets_are_listed_and_given():
    assert {"tau", "fnl", "mnist"} <= set(cmbforge.presets())
    for name, description in cmbforge.presets().items():
        assert cmbforge.presets(name).startswith(f"# {description}\n")
    settings = yaml.safe_load(cmbforge.presets("tau"))
    assert cmbforge.load_experiment(settings) == cmbforge.load_experiment("tau")
    with pytest.raises(cmbforge.InputError, match="'tau'"):
        cmbforge.presets("tua")
