"""Writes docs/api.md from the docstrings, without importing what they describe: `make docs`."""

import re
import textwrap
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import griffe

ROOT = Path(__file__).resolve().parents[1]
PAGE = ROOT / "docs" / "api.md"
WIDTH = 120

INTRODUCTION = """# API

Every name is `cmbforge.NAME`, unless its module is given. [Python](python.md) shows them at work.
Inside, maps are float32, NESTED, in µK_CMB and shaped `(sample, field, cell)`, and spectra are C_ℓ
in µK² from ℓ = 0. `make docs` writes this page from the docstrings.

| type | is |
| --- | --- |
| `ExperimentSource` | a preset's name, a YAML file, a dict of settings, or an `Experiment` |
| `Overrides` | `{"key.path": value}`, or a list of texts `"key.path=value"` |
| `Location` | a path, or a bucket's URL |
| `MapSource`, `MapSources` | a FITS or .npy file or an array; one or several of these |
| `Allowed` | a list of classes, each as `"package.module:Name"` |
| `Array` | a NumPy array |"""

# A class is followed by those of its members that are for users; with none, all public ones are.
SECTIONS = {
    "Experiments": [
        "load_experiment",
        "presets",
        "forecast",
        "cache",
        "Experiment: priors sky_nuisances resolved",
        "Forecast",
        "platform.runtime.cache.CacheContents",
        "InputError",
    ],
    "Maps": [
        "simulate",
        "import_maps",
        "measure_noise",
        "open_store",
        "Store: experiment imported nuisances mask split",
        "NoiseMeasurement",
        "MapFacts",
    ],
    "Training": ["run", "fit", "train", "tune", "RunFolder: model trained", "platform.tune.Search"],
    "Scoring": ["evaluate", "reproduce", "Result", "platform.reproduce.Reproduction"],
    "Reading real maps": [
        "load_model",
        "predict",
        "Model: has_posterior posterior save",
        "Posterior: interval upper_limit lower_limit sample log_prob log_likelihood "
        "to_getdist plot",
        "Prediction",
        "CobayaLikelihood:",
    ],
    "Parts of your own": [
        "GaussianSky: spectra",
        "Signal",
        "Foreground",
        "Noise",
        "Prior: logarithmic distribution bounds centre mean sigma",
        "Priors: names bounds",
        "ClassicalEstimator",
        "Withheld",
    ],
    "Lower level": [
        "simulations.gaussian_maps",
        "simulations.fnl_pairs",
        "training.build_network",
        "training.HealpixConv:",
    ],
}


@cache
def module(name: str) -> griffe.Module:
    path = ROOT / "src" / name.replace(".", "/")
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return griffe.visit(name, path, path.read_text("utf-8"), docstring_parser="google")


def find(name: str) -> griffe.Object:
    """A name under `cmbforge`, followed through any imports to where it is defined."""
    home, _, last = f"cmbforge.{name}".rpartition(".")
    found = module(home).members[last]
    return find(found.target_path.removeprefix("cmbforge.")) if found.is_alias else found


def entries(section: str) -> Iterator[tuple[str, griffe.Object, list[griffe.Object]]]:
    """Each name of a section, what it stands for, and the members to show."""
    for entry in SECTIONS[section]:
        name, colon, chosen = entry.partition(":")
        found = find(name)
        members = [found.members[member] for member in chosen.split()]
        if found.is_class and not colon:
            public = (own for own in found.members.values() if not own.name.startswith("_"))
            members = [own for own in public if not own.is_alias and own.docstring]
        yield name, found, members


def arguments(function: griffe.Function) -> Iterator[tuple[str, griffe.Parameter]]:
    """Each as a docstring names it."""
    stars = {griffe.ParameterKind.var_positional: "*", griffe.ParameterKind.var_keyword: "**"}
    for parameter in function.parameters:
        if parameter.name not in ("self", "cls"):
            yield stars.get(parameter.kind, "") + parameter.name, parameter


def signature(name: str, function: griffe.Function) -> str:
    """As it is called. The types are beside each argument's description."""
    words = []
    for word, parameter in arguments(function):
        if parameter.kind is griffe.ParameterKind.keyword_only and "*" not in words:
            words.append("*")
        has_default = parameter.default is not None and word == parameter.name
        words.append(f"{word}={parameter.default}" if has_default else word)
    line = f"{name}({', '.join(words)})"
    if str(function.returns) != "None":
        line += f"\N{NO-BREAK SPACE}->\N{NO-BREAK SPACE}{function.returns}"
    line = textwrap.fill(line, 100, subsequent_indent="    ", break_on_hyphens=False)
    return f"```py\n{line}\n```".replace("\N{NO-BREAK SPACE}", " ")


def wrapped(text: str, indent: str = "") -> str:
    options = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.fill(" ".join(text.split()), WIDTH, subsequent_indent=indent, **options)


def prose(text: str) -> Iterator[str]:
    for paragraph in text.split("\n\n"):
        is_laid_out = re.search(r"(?m)^( {4}|- |\|)", paragraph)
        yield paragraph if is_laid_out else wrapped(paragraph)


def item(name: str, kind: object, description: str) -> str:
    return wrapped(f"- **{name}**{f' (`{kind}`)' if kind else ''}: {description}", "  ")


def described(found: griffe.Object) -> Iterator[str]:
    """The blocks of a docstring, as Markdown."""
    for section in found.docstring.parsed:
        match section.kind.value, section.value:
            case "text", text:
                yield from prose(text)
            case "parameters" | "attributes", listed:
                yield "\n".join(
                    item(own.name.replace("*", r"\*"), own.annotation, own.description)
                    for own in listed
                )
            case "returns" | "yields" as kind, _:
                yield wrapped(f"*{kind.capitalize()}:* {written(found, kind.capitalize())}")
            case "raises", listed:
                for own in listed:
                    yield wrapped(f"*Raises* `{own.annotation}`: {own.description}")
            case kind, _:
                raise ValueError(f"{found.path} has a section that the page cannot show: {kind}")


def written(found: griffe.Object, heading: str) -> str:
    """A section as it stands: the parser would cut its prose into named values."""
    return re.search(rf"(?m)^{heading}:\n((?: .*\n?|\n)+)", found.docstring.value)[1]


def heading(found: griffe.Object) -> str:
    return f"class {found.name}" if found.is_class else found.name


def blocks(name: str, found: griffe.Object, members: list[griffe.Object]) -> Iterator[str]:
    folder, _, last = name.rpartition(".")
    yield f"### {heading(found)}"
    if found.is_function:
        yield signature(f"cmbforge.{name}", found)
    elif found.is_class and "Args:" in found.docstring.value:
        yield signature(f"cmbforge.{name}", found.members["__init__"])
    elif folder:
        yield f"In `cmbforge.{folder}`."
    yield from described(found)
    if values := [own for own in members if not own.is_function]:
        yield "\n".join(item(own.name, own.annotation, own.docstring.value) for own in values)
    for method in members:
        if method.is_function:
            yield f"#### {last}.{method.name}"
            yield signature(method.name, method)
            yield from described(method)


def page() -> str:
    contents, body = ["| topic | names |", "| --- | --- |"], []
    for section in SECTIONS:
        body.append(f"## {section}")
        links = []
        for name, found, members in entries(section):
            links.append(f"[`{found.name}`](#{heading(found).lower().replace(' ', '-')})")
            body += blocks(name, found, members)
        contents.append(f"| {section} | {', '.join(links)} |")
    return "\n\n".join([INTRODUCTION, "\n".join(contents), *body]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
