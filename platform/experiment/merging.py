"""Settings laid over those that they inherit, by `extends` or by `--set`."""

from collections.abc import Iterable
from typing import Any

from cmbforge.platform.experiment.instrument import (
    BEAM_KINDS,
    MASK_KINDS,
    NOISE_KINDS,
    NOISE_LEVELS,
)
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.cosmology import STAND_INS, resolve_cosmology

Settings = dict[str, Any]

PATH_KEYS = {"path", "beam_table", "init_from", "hits", *NOISE_KINDS} - {*NOISE_LEVELS}
# In each section, the groups of keys of which one replaces the others.
ALTERNATIVES: dict[str, list[tuple[str, ...]]] = {
    "noise": [NOISE_KINDS],
    "mask": [MASK_KINDS],
    "instrument": [BEAM_KINDS],
    "cosmology": [(name, *stand_ins) for name, stand_ins in STAND_INS.items()],
}


def merge(base: Any, change: Any, key: str = "") -> Any:
    """Lay `change` over `base`, section by section.

    A null removes a setting. One that removes nothing stays, so that its key is checked.
    """
    if not isinstance(change, dict):
        return change
    if isinstance(base, list):
        return _merge_items(base, change, key)
    base = _as_section(base, change, key)
    if key == "sky":
        change = _with_priors_of_its_own(base, change)
    stale = set(_superseded(base, change, key))
    merged = {name: value for name, value in base.items() if name not in stale}
    for name, value in change.items():
        if value is None and name in base:
            merged.pop(name, None)
        else:
            merged[name] = merge(merged.get(name), value, name)
    return merged


def _as_section(base: Any, change: Settings, key: str) -> Settings:
    if isinstance(base, str) and key in PATH_KEYS:
        return {"path": base}
    if isinstance(base, str) and key == "cosmology":
        return resolve_cosmology(base.lower())
    if base is None and key == "cosmology":  # the default, whose parameters a null may name
        return dict.fromkeys(resolve_cosmology("planck2018").keys() & change.keys())
    return base if isinstance(base, dict) else {}


def _merge_items(base: list[Any], change: Settings, key: str) -> list[Any]:
    """Change a list's items by number, as in `instrument.channels.0.beam_arcmin`."""
    numbers = [str(number) for number in range(len(base))]
    change = {str(name): value for name, value in change.items()}
    if not change.keys() <= set(numbers):
        raise InputError(f"{key} is a list: name an item by its number, 0 to {len(base) - 1}.")
    return [
        merge(item, change[number], "instrument") if number in change else item
        for number, item in zip(numbers, base, strict=True)
    ]


def _with_priors_of_its_own(base: Settings, change: Settings) -> Settings:
    """Another sky model has other parameters, so its priors replace the inherited ones."""
    old, new = base.get("priors"), change.get("priors")
    same_model = change.get("model") in (None, base.get("model"))
    if same_model or not (isinstance(old, dict) and isinstance(new, dict)):
        return change
    return change | {"priors": dict.fromkeys(old) | new}


def _superseded(base: Settings, change: Settings, key: str) -> Iterable[str]:
    """What a change makes meaningless: another kind of noise, another model's options."""
    given = {name for name, value in change.items() if value is not None}
    for group in ALTERNATIVES.get(key, []):
        if given.intersection(group):
            yield from set(group) - change.keys()
    if key == "noise" and given.intersection(NOISE_KINDS).difference(NOISE_LEVELS):
        yield "hits"
    if key == "model" and change.get("name", base.get("name")) != base.get("name"):
        yield from base
    if key == "images" and "merge" in change:
        yield "merge"
    if key == "sky" and "nside" in change and _has_usual_lmax(base):
        yield "lmax"


def _has_usual_lmax(sky: Settings) -> bool:
    """A run's experiment.yaml spells the default out, and it should still follow nside."""
    return isinstance(sky.get("nside"), int) and sky.get("lmax") == 3 * sky["nside"] - 1
