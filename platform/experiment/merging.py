"""Settings laid over those that they inherit, by `extends` or by `--set`."""

from collections.abc import Iterable
from typing import Any

from cmbforge.platform.experiment.instrument import BEAM_KINDS, MASK_KINDS, TABLE_KEYS, with_gain
from cmbforge.platform.parts.noises import NOISES, noise_keys
from cmbforge.platform.parts.priors import kinds_in
from cmbforge.platform.parts.skies import SKIES
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.spectra.cosmology import STAND_INS, resolve_cosmology

Settings = dict[str, Any]

PATH_KEYS = {"path", "init_from", *TABLE_KEYS, *NOISES.file_keys, *SKIES.file_keys}
PRIOR_SECTIONS = ("priors", "nuisance")

# In each section, the groups of keys of which one replaces the others.
ALTERNATIVES: dict[str, list[tuple[str, ...]]] = {
    "noise": [tuple(noise_keys())],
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
        base = _without_former_roles(base, change)
    if key == "instrument":
        change = with_gain(change)
    stale = set(_superseded(base, change, key))
    merged = {name: value for name, value in base.items() if name not in stale}
    for name, value in change.items():
        if value is None and name in base:
            merged.pop(name, None)
        elif (key in PRIOR_SECTIONS or name == "amplitude") and _is_another_prior(
            base.get(name), value
        ):
            merged[name] = value
        else:
            merged[name] = merge(merged.get(name), value, name)
    return merged


def value_at(settings: Any, key: str) -> Any:
    """The value under a dotted key, or None."""
    for name in key.split("."):
        if isinstance(settings, list):
            settings = {str(number): item for number, item in enumerate(settings)}
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings


def _is_another_prior(base: Any, change: Any) -> bool:
    """Naming a kind of prior starts afresh, with none of the inherited one's bounds."""
    if isinstance(base, list) and isinstance(change, dict):
        return not all(str(key).isdigit() for key in change)
    return bool(kinds_in(change) and kinds_in(base))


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


def _without_former_roles(base: Settings, change: Settings) -> Settings:
    """A parameter that becomes a nuisance is no longer estimated, and the reverse.

    Another sky model has other parameters, so its priors replace all the inherited ones.
    """
    new = {role: change[role] for role in PRIOR_SECTIONS if isinstance(change.get(role), dict)}
    model = base.get("model") or "cmb"
    is_another_model = (
        "priors" in new and str(change.get("model") or model).lower() != str(model).lower()
    )
    kept = dict(base)
    for role, other in (PRIOR_SECTIONS, PRIOR_SECTIONS[::-1]):
        if isinstance(old := base.get(role), dict):
            moved = {name for name, prior in new.get(other, {}).items() if prior is not None}
            stale = (old.keys() if is_another_model else moved) - new.get(role, {}).keys()
            kept[role] = {name: prior for name, prior in old.items() if name not in stale}
    return kept


def _superseded(base: Settings, change: Settings, key: str) -> Iterable[str]:
    """What a change makes meaningless: another kind of noise, another model's options."""
    given = {name for name, value in change.items() if value is not None}
    for group in ALTERNATIVES.get(key, []):
        if given.intersection(group):
            yield from set(group) - change.keys()
    if key == "noise" and change.get("model", base.get("model")) != base.get("model"):
        yield "options"
    if key == "model" and change.get("name", base.get("name")) != base.get("name"):
        yield from base
    if key == "images" and "merge" in change:
        yield "merge"
    if key == "sky" and "nside" in change and _has_usual_lmax(base):
        yield "lmax"


def _has_usual_lmax(sky: Settings) -> bool:
    """A run's experiment.yaml spells the default out, and it should still follow nside."""
    return isinstance(sky.get("nside"), int) and sky.get("lmax") == 3 * sky["nside"] - 1
