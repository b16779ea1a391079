"""docs/api.md is what the docstrings say, and they say all that a caller needs."""

import importlib.util
import re
from pathlib import Path

import pytest

import cmbforge

SPEC = importlib.util.spec_from_file_location("api", Path(__file__).parents[1] / "docs/make_api.py")
api = importlib.util.module_from_spec(SPEC)
SPEC.loader.exec_module(api)

ENTRIES = [entry for section in api.SECTIONS for entry in api.entries(section)]
FUNCTIONS = [found for _, found, _ in ENTRIES if found.is_function]
METHODS = [member for *_, members in ENTRIES for member in members if member.is_function]


def sections(found):
    return {section.kind.value: section.value for section in found.docstring.parsed}


def test_the_page_is_fresh():
    assert api.PAGE.read_text("utf-8") == api.page(), "run `make docs`"


def test_every_name_is_on_it():
    lower = {"gaussian_maps", "fnl_pairs", "HealpixConv", "build_network", "CobayaLikelihood"}
    assert {found.name for _, found, _ in ENTRIES} >= {*cmbforge.__all__, *lower}


@pytest.mark.parametrize("function", FUNCTIONS, ids=lambda function: function.name)
def test_a_function_gives_its_arguments_result_and_errors(function):
    given = sections(function)
    described = [own.name for own in given["parameters"] if own.description]
    assert described == [name for name, _ in api.arguments(function)]
    assert {"returns", "raises"} <= given.keys()


@pytest.mark.parametrize("method", METHODS, ids=lambda own: f"{own.parent.name}.{own.name}")
def test_a_method_names_its_arguments_and_errors(method):
    text = method.docstring.value
    for name, _ in api.arguments(method):
        assert re.search(rf"`{re.escape(name)}`|\n +{re.escape(name)}:", text), name
    source = Path(method.filepath).read_text("utf-8").splitlines()[method.lineno : method.endlineno]
    assert "InputError" in text or "raise InputError" not in "".join(source)
