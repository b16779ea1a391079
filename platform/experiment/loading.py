"""From a preset's name or a YAML file, with overrides, to a checked experiment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import accumulate
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from cmbforge.platform.experiment.idle import idle_settings
from cmbforge.platform.experiment.merging import PATH_KEYS, Settings, merge, value_at
from cmbforge.platform.experiment.overrides import Overrides, override_layers, plain_settings
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.experiment.search import SearchSettings
from cmbforge.platform.experiment.yaml_text import parse_yaml, write_yaml
from cmbforge.platform.files.limits import MAX_EXPERIMENT_BYTES
from cmbforge.platform.presets import preset_files
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import nearest
from cmbforge.simulations.skies import SkyTraits

# Their keys are the user's own.
FREE_SECTIONS = (
    "sky.priors",
    "sky.nuisance",
    "sky.cosmology",
    "sky.options",
    "sky.images.merge",
    "model",
)
_FREE_KEYS = {section.rpartition(".")[2] for section in FREE_SECTIONS}

type ExperimentSource = str | Path | Mapping[str, Any] | Experiment


def load_experiment(source: ExperimentSource, overrides: Overrides | None = None) -> Experiment:
    """Read an experiment, change it, and check it.

    Args:
        source: A preset's name, a YAML file, a dict of the same settings (which may have
            `extends`), or an `Experiment`.
        overrides: Changes, applied in order, as `{"instrument.noise.sigma": 0.1}`. A dict as a
            value is laid over its section, and None unsets. Texts such as
            `"instrument.noise.sigma=0.1"`, which `--set` takes, will do too. An array may stand
            for the path of a map, a spectrum or a beam.

    Returns:
        The experiment, with defaults filled in and paths made absolute.

    Raises:
        InputError: If a setting is unknown, out of range, or would have no effect.
    """
    if isinstance(source, Experiment):
        layers = [source.model_dump(mode="json", exclude_none=True)]
    elif isinstance(source, Mapping):
        layers = _with_parents(plain_settings(source), Path.cwd(), ())
    else:
        layers = _read(_locate(str(source), Path.cwd()), ())
    layers += [_anchor_paths(layer, Path.cwd()) for layer in override_layers(overrides)]
    *earlier, settings = accumulate(layers, merge, initial=Settings())
    _refuse_stray_nulls(settings)
    experiment = validate_experiment(settings)
    accepted = idle_settings(source, layers[0]) if isinstance(source, Experiment) else {}
    for key, reason in idle_settings(experiment, settings).items():
        if key not in accepted and not _once_had_effect(key, settings, earlier):
            raise InputError(f"{key} does nothing {reason}")
    return experiment


def validate_experiment(settings: Settings) -> Experiment:
    """The experiment of complete, plain settings. A fault in them raises InputError."""
    try:
        return Experiment.model_validate(settings)
    except ValidationError as error:
        raise InputError(_describe(error)) from None


def recorded_experiment(settings: Settings, traits: Mapping[str, Any] | None) -> Experiment:
    """The experiment of a store or a model, whose sky's `traits` are known without its code."""
    experiment = validate_experiment(as_recorded(settings))
    experiment.sky.recall(SkyTraits(**traits) if traits else None)
    return experiment


def as_recorded(settings: Settings) -> Settings:
    """Those that cmbforge wrote. Format 1 names no model for a foreground: each was a template."""
    match settings:
        case {"instrument": {"foregrounds": list(given)} as instrument}:
            named = [{"model": "template"} | own if isinstance(own, dict) else own for own in given]
            return settings | {"instrument": dict(instrument, foregrounds=named)}
    return settings


def experiment_yaml(experiment: Experiment) -> str:
    """Every setting, as a file that gives the same experiment."""
    settings = experiment.resolved()
    if experiment.search == SearchSettings():
        del settings["search"]
    return write_yaml(settings)


@contextmanager
def _explaining_path(name: str | Path) -> Iterator[None]:
    """For an unknown ~user, a loop of links, a name too long, or a file that may not be read."""
    try:
        yield
    except (OSError, RuntimeError, ValueError) as error:
        raise InputError(
            f"The path {str(name)!r:.200} fails ({error!s:.80}): correct it."
        ) from None


def _locate(name: str, folder: Path) -> Path:
    presets = preset_files()
    if name in presets:
        return presets[name]
    with _explaining_path(name):
        path = folder / Path(name).expanduser()
        if path.is_file():
            return path.resolve()
    if path.suffix or path.is_dir():
        raise InputError(f"There is no experiment file {path}: give a YAML file or a preset.")
    raise InputError(f"'{name}' is neither a file nor a preset: {nearest(name, presets)}")


def _read(path: Path, extending: tuple[Path, ...]) -> list[Settings]:
    """The settings of each file that `path` extends, from the first, and then its own."""
    if path in extending:
        raise InputError(f"{path} extends itself: remove one 'extends' line.")
    if path.stat().st_size > MAX_EXPERIMENT_BYTES:
        raise InputError(
            f"{path} is over {MAX_EXPERIMENT_BYTES:,} bytes, the limit for an experiment file: "
            "give the YAML file."
        )
    with _explaining_path(path):
        text = path.read_bytes()
    settings = parse_yaml(text, str(path))
    if not isinstance(settings, dict):
        raise InputError(f"{path} holds no settings: start from `cmbforge presets tau`.")
    return _with_parents(settings, path.parent, (*extending, path))


def _with_parents(settings: Settings, folder: Path, extending: tuple[Path, ...]) -> list[Settings]:
    parent = settings.pop("extends", None)
    base = [] if parent is None else _read(_locate(str(parent), folder), extending)
    return [*base, _anchor_paths(settings, folder)]


def _anchor_paths(value: Any, folder: Path, key: str = "") -> Any:
    """Make the paths among the settings absolute, counting from `folder`."""
    if isinstance(value, dict) and key not in _FREE_KEYS:
        return {name: _anchor_paths(item, folder, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_anchor_paths(item, folder, key) for item in value]
    if isinstance(value, str) and key in PATH_KEYS and "://" not in value:
        with _explaining_path(value):
            return str((folder / Path(value).expanduser()).resolve())
    return value


def _refuse_stray_nulls(settings: Settings) -> None:
    """Where any key is valid, a null that removed nothing is the only sign of a misspelt one."""
    for key in FREE_SECTIONS:
        section = value_at(settings, key)
        for name, value in section.items() if isinstance(section, dict) else ():
            if value is None and (key, name) != ("model", "name"):
                raise InputError(
                    f"{key}.{name} is null, but nothing sets it: correct its name, or leave it out."
                )


def _once_had_effect(key: str, settings: Settings, earlier: list[Settings]) -> bool:
    """Whether a setting is only left over from an experiment that this one changes."""
    value = value_at(settings, key)
    for stage in earlier:
        with suppress(InputError):
            unchanged = value is not None and value_at(stage, key) == value
            if unchanged and key not in idle_settings(validate_experiment(stage), stage):
                return True
    return False


def _place(location: tuple[int | str, ...]) -> str:
    """A union adds the name of the member tried, such as `constrained-float`, to the location."""
    keys = [str(part) for part in location if str(part).replace("_", "").isalnum()]
    return ".".join(key for key in keys if key not in ("float", "str", "int"))


def _describe(error: ValidationError) -> str:
    faults = [(_place(fault["loc"]), fault) for fault in error.errors()]
    # Of a union's members, the one that got furthest into the value has the most to say.
    within = [pair for pair in faults if pair[0].startswith(f"{faults[0][0]}.")]
    place, first = (within or faults)[0]
    where = place or "the experiment"
    if first["type"] == "missing":
        return f"The experiment has no {where}: add it."
    if first["type"] == "value_error":
        cause = first["msg"].removeprefix("Value error, ")
    elif first["type"] in ("model_type", "dict_type"):
        cause = f"write keys and values as {{key: value}}, not {first['input']!r:.60}"
    elif first["type"] in ("tuple_type", "too_long"):
        cause = f"write a pair as [first, second], not {first['input']!r:.60}"
    else:
        cause = f"{first['msg'][0].lower()}{first['msg'][1:]}, not {first['input']!r:.60}"
    return f"In {where}, {cause}" + ("" if cause.endswith(("?", ".")) else ".")
