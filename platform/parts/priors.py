"""A prior as an experiment file gives it.

It is `[low, high]` for a uniform one, or `{KIND: [values], option: value}`, where the kind is a
file of `simulations.priors` or the user's own class, and the values are its first arguments.
"""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Discriminator, Tag

from cmbforge.platform.parts.own_classes import find_class
from cmbforge.platform.parts.settings import Bounds, FixedOrBounds
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import Room, is_own, nearest
from cmbforge.simulations.priors import Prior, Priors, as_prior

PRIORS = Room("cmbforge.simulations.priors", "prior")


def kinds_in(setting: Any) -> list[str]:
    """The keys of a prior's setting that name a kind of prior. A valid section has one."""
    keys = map(str, setting if isinstance(setting, dict) else ())
    return [key for key in keys if is_own(key) or PRIORS.get(key.lower())]


def build_prior(setting: tuple[float, float] | Mapping[str, Any]) -> Prior:
    """The prior of a checked setting. It imports any class of the user's own.

    Raises:
        InputError: If the prior does not take these values, or has no finite range.
    """
    if not isinstance(setting, Mapping):
        return as_prior(setting)
    (name,) = kinds_in(setting)
    kind = find_class(PRIORS, name, Prior)
    options = {key: value for key, value in setting.items() if key != name}
    try:
        prior: Prior = kind(*setting[name], **options)
        low, high = prior.bounds
    except TypeError as error:
        cause = str(error).rpartition("() ")[2]
        raise InputError(f"The prior '{name}' is set wrongly ({cause}): correct it.") from None
    if not -float("inf") < low < high < float("inf"):
        raise InputError(
            f"The prior '{name}' runs from {low:g} to {high:g}: give it a finite range."
        )
    return prior


def build_priors(settings: Mapping[str, Any]) -> Priors:
    """`build_prior` for each name that has a setting."""
    return Priors({name: build_prior(each) for name, each in settings.items() if each is not None})


def own_priors(settings: Iterable[Any]) -> list[str]:
    """The classes of the user's own that these settings name."""
    return [name for setting in settings for name in kinds_in(setting) if is_own(name)]


def _checked(given: Any) -> Any:
    """In one spelling. A built-in kind is tried at once; the user's own is not even imported."""
    if not isinstance(given, dict):
        return given
    kinds = kinds_in(given)
    if len(kinds) > 1:
        raise ValueError(f"{' and '.join(kinds)} exclude each other; keep one")
    if not kinds:
        cure = nearest(str(next(iter(given), "")), PRIORS.names)
        raise ValueError(f"no kind of prior is named, as in {{normal: [mean, σ]}}; {cure}")
    (kind,) = kinds
    rest = {key: value for key, value in given.items() if key != kind and value is not None}
    if is_own(kind):
        return {kind: given[kind] if isinstance(given[kind], list) else [given[kind]], **rest}
    setting = {key.lower(): _pair(key, value) for key, value in {kind: given[kind], **rest}.items()}
    if setting.keys() == {"uniform"}:
        return setting["uniform"]
    try:
        build_prior(setting)
    except InputError as error:
        raise ValueError(str(error)[0].lower() + str(error)[1:]) from None
    return setting


def _pair(key: str, value: Any) -> list[float | None]:
    """Either of a prior's `bounds` may be null, for none."""
    types = (int, float, type(None)) if key.lower() == "bounds" else (int, float)
    is_pair = isinstance(value, list | tuple) and len(value) == 2
    if not is_pair or any(type(number) not in types for number in value):
        raise ValueError(f"give {key} a pair of numbers, [first, second], not {value!r:.60}")
    return [None if number is None else float(number) for number in value]


_Section = Annotated[dict[str, Any], Tag("a section")]
_FORM = Discriminator(lambda given: "a section" if isinstance(given, dict) else "a pair")
PriorSetting = Annotated[
    Annotated[Bounds, Tag("a pair")] | _Section, _FORM, BeforeValidator(_checked)
]
FixedOrPrior = Annotated[
    Annotated[FixedOrBounds, Tag("a pair")] | _Section, _FORM, BeforeValidator(_checked)
]
