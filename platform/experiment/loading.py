"""From a preset's name or a YAML file, with overrides, to a checked experiment."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from cmbforge.platform.experiment.instrument import BEAM_KINDS, MASK_KINDS, NOISE_KINDS
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.experiment.search import SearchSettings
from cmbforge.platform.experiment.yaml_text import parse_yaml
from cmbforge.platform.limits import MAX_EXPERIMENT_BYTES
from cmbforge.platform.presets import preset_files
from cmbforge.simulations.cosmology import COSMOLOGIES
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.plugins import nearest

Settings = dict[str, Any]

PATH_KEYS = {"path", "beam_table", "init_from", *NOISE_KINDS} - {"sigma", "uk_arcmin"}
FREE_SECTIONS = {"options", "priors", "model", "cosmology"}  # their keys are the user's own
ALTERNATIVES = {"noise": NOISE_KINDS, "mask": MASK_KINDS, "instrument": BEAM_KINDS}


def load_experiment(source: str | Path | Experiment, overrides: Iterable[str] = ()) -> Experiment:
    """The experiment in a preset or a file, changed by overrides of the form `key.path=value`."""
    if isinstance(source, Experiment):
        settings = source.model_dump(mode="json", exclude_none=True)
    else:
        settings = _read(_locate(str(source), Path.cwd()), ())
    for override in overrides:
        settings = _merge(settings, _anchor_paths(_parse_override(override), Path.cwd()))
    return validate_experiment(settings)


def validate_experiment(settings: Settings) -> Experiment:
    try:
        return Experiment.model_validate(settings)
    except ValidationError as error:
        raise InputError(_describe(error)) from None


def experiment_yaml(experiment: Experiment) -> str:
    settings = experiment.resolved()
    if experiment.search == SearchSettings():
        del settings["search"]
    return yaml.safe_dump(settings, sort_keys=False, default_flow_style=None)


def _locate(name: str, folder: Path) -> Path:
    presets = preset_files()
    path = folder / Path(name).expanduser()
    if name in presets:
        return presets[name]
    if path.is_file():
        return path.resolve()
    if path.suffix or path.is_dir():
        raise InputError(f"There is no experiment file {path}: give a YAML file or a preset.")
    raise InputError(f"'{name}' is neither a file nor a preset: {nearest(name, presets)}")


def _read(path: Path, extending: tuple[Path, ...]) -> Settings:
    if path in extending:
        raise InputError(f"{path} extends itself: remove one 'extends' line.")
    if path.stat().st_size > MAX_EXPERIMENT_BYTES:
        raise InputError(
            f"{path} is over {MAX_EXPERIMENT_BYTES:,} bytes, the limit for an experiment file: "
            "give the YAML file."
        )
    settings = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} holds no settings: start from `cmbforge presets tau`.")
    parent = settings.pop("extends", None)
    base = {} if parent is None else _read(_locate(str(parent), path.parent), (*extending, path))
    merged: Settings = _merge(base, _anchor_paths(settings, path.parent))
    return merged


def _parse_override(override: str) -> Any:
    key, equals, text = override.partition("=")
    if not equals or not key.strip():
        raise InputError(f"'{override}' sets nothing: write --set key.path=value.")
    names = key.strip().split(".")
    literal = names[-1] in PATH_KEYS and not text.lstrip().startswith(("{", "[", "null"))
    value = text if literal else parse_yaml(text, f"--set {key}")
    for name in reversed(names):
        value = {name: value}
    return value


def _anchor_paths(value: Any, folder: Path, key: str = "") -> Any:
    """Make the paths among the settings absolute, counting from `folder`."""
    if isinstance(value, dict) and key not in FREE_SECTIONS:
        return {name: _anchor_paths(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor_paths(item, folder, key) for item in value]
    if isinstance(value, str) and key in PATH_KEYS and "://" not in value:
        return str((folder / Path(value).expanduser()).resolve())
    return value


def _merge(base: Any, change: Any, key: str = "") -> Any:
    """Lay `change` over `base`, section by section. A null removes a setting."""
    if not isinstance(change, dict):
        return change
    if isinstance(base, list):
        return _merge_items(base, change, key)
    if isinstance(base, str) and key in PATH_KEYS:
        base = {"path": base}
    if isinstance(base, str) and key == "cosmology":
        base = COSMOLOGIES.get(base.lower(), {})
    merged = _without_superseded(base, change, key) if isinstance(base, dict) else {}
    for name, value in change.items():
        if value is None:
            merged.pop(name, None)
        else:
            merged[name] = _merge(merged.get(name), value, name)
    return merged


def _merge_items(base: list[Any], change: Settings, key: str) -> list[Any]:
    """Change a list's items by number, as in `instrument.channels.0.beam_arcmin`."""
    numbers = [str(number) for number in range(len(base))]
    change = {str(name): value for name, value in change.items()}
    if not change.keys() <= set(numbers):
        raise InputError(f"{key} is a list: name an item by its number, 0 to {len(base) - 1}.")
    return [
        _merge(item, change[number], "instrument") if number in change else item
        for number, item in zip(numbers, base, strict=True)
    ]


def _without_superseded(base: Settings, change: Settings, key: str) -> Settings:
    """Drop what a change makes meaningless: another kind of noise, another model's options."""
    stale: Iterable[str] = ()
    if any(change.get(kind) is not None for kind in ALTERNATIVES.get(key, ())):
        stale = ALTERNATIVES[key] - change.keys()
    if key == "model" and change.get("name", base.get("name")) != base.get("name"):
        stale = base.keys()
    if key == "images" and "merge" in change:
        stale = ["merge"]
    if key == "sky" and "priors" in change and change.get("model") not in (None, base.get("model")):
        stale = ["priors"]
    if key == "sky" and "nside" in change and str(base.get("lmax")) == _usual_lmax(base):
        stale = [*stale, "lmax"]
    return {name: value for name, value in base.items() if name not in stale}


def _usual_lmax(sky: Settings) -> str:
    """A run's experiment.yaml spells the default out, and it should still follow nside."""
    return str(3 * sky["nside"] - 1) if isinstance(sky.get("nside"), int) else ""


def _describe(error: ValidationError) -> str:
    first = error.errors()[0]
    # A union adds the name of the member tried, such as `constrained-float`, to the location.
    keys = [str(part) for part in first["loc"] if str(part).replace("_", "").isalnum()]
    where = ".".join(key for key in keys if key not in ("float", "str")) or "the experiment"
    if first["type"] == "missing":
        return f"The experiment has no {where}: add it."
    if first["type"] == "value_error":
        cause = first["msg"].removeprefix("Value error, ")
    else:
        cause = f"{first['msg'][0].lower()}{first['msg'][1:]}, not {first['input']!r:.60}"
    return f"In {where}, {cause}" + ("" if cause.endswith(("?", ".")) else ".")
