"""What the user says about a map, reconciled with what its header says."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

from cmbforge.platform.files.map_sources import Origin
from cmbforge.platform.files.map_units import Quantity, measured_in
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.frames import Frame

SAME_BAND = 0.15  # a band's name and its centre differ by less than this, as 30 and 28.4 GHz

_UNITS = "K, mK, uK, uK_RJ or MJy/sr"
_ORDERINGS = {"ring": "ring", "nest": "nested", "nested": "nested"}
_FRAMES: dict[Frame, tuple[str, ...]] = {
    "galactic": ("g", "gal", "galactic"),
    "ecliptic": ("e", "ecl", "ecliptic"),
    "equatorial": ("c", "q", "equ", "equatorial", "celestial", "icrs", "fk5", "j2000"),
}
_POLARISATIONS = {"cosmo": "cosmo", "healpix": "cosmo", "iau": "iau"}
_POWERS: dict[Quantity, int] = {
    "brightness": 1,
    "standard deviations": 1,
    "variances": 2,
    "inverse variances": -2,
}
_NOISE_KEYS: dict[Quantity, str] = {
    "standard deviations": "variance_map",
    "variances": "variance_map",
    "inverse variances": "inverse_variance_map",
    "hit counts": "hits",
}


@dataclass(frozen=True)
class MapOptions:
    """Facts that a file may lack. One that contradicts the file's header is refused."""

    unit: str | None = None
    ordering: str | None = None
    frame: str | None = None
    beam_arcmin: float | None = None
    frequency_ghz: float | None = None
    columns: tuple[str | int, ...] | None = None
    """The columns of T, QU or TQU, or an array's rows: names, or numbers from 1."""
    polarisation: str | None = None
    """The convention for the sign of U: cosmo or iau."""
    channels: tuple[MapOptions, ...] = ()
    """Where a sky's channels differ, the options of each, in place of all the above."""
    has_bandpass: bool = False
    """Whether the model has one, so that no single frequency converts the map's unit."""

    def __post_init__(self) -> None:
        if self.beam_arcmin is not None and not 0 <= self.beam_arcmin < math.inf:
            raise InputError(f"a beam of {self.beam_arcmin}′ is impossible; give 0 or more.")
        if self.frequency_ghz is not None:
            check_frequency(self.frequency_ghz)

    @classmethod
    def from_lists(cls, **lists: Sequence[Any] | None) -> Self:
        """From options that are each given once for all channels, or once for each of them."""
        given = {name: values for name, values in lists.items() if values}
        count = max(map(len, given.values()), default=1)
        for name, values in given.items():
            if len(values) not in (1, count):
                raise InputError(
                    f"{_flag(name)} is given {len(values)} times, and another option {count} "
                    "times; give each once, or once for each channel."
                )
        channels = tuple(
            cls(**{name: values[number % len(values)] for name, values in given.items()})
            for number in range(count)
        )
        return cls(channels=channels) if count > 1 else channels[0]

    def for_channels(self, count: int) -> Sequence[MapOptions]:
        """The options of each of a sky's `count` channels."""
        if len(self.channels) not in (0, count):
            raise InputError(
                f"options are given for {len(self.channels)} channels, but a sky here has {count}; "
                "give each once, or once for each channel."
            )
        return self.channels or [self] * count

    def is_nested(self, stated: str | None, path: Origin) -> bool:
        """Whether the cells are in NESTED order, which the header or the user must say."""
        choices = "ring or nested"
        ordering = _reconcile(
            "ordering", stated, self.ordering, lambda x: _ORDERINGS.get(x.lower()), choices, path
        )
        if ordering is None:
            raise InputError(
                f"{path} does not state its pixel ordering; give {setting('ordering')}: {choices}."
            )
        return ordering == "nested"

    def resolve_frame(self, stated: str | None, path: Origin) -> Frame:
        """The frame by the header or the user, and otherwise the Galactic one."""
        choices = "galactic, ecliptic or equatorial"
        return _reconcile("frame", stated, self.frame, _parse_frame, choices, path) or "galactic"

    def resolve_beam(self, stated: float | None, path: Origin) -> float | None:
        """The FWHM in arcminutes by the header or the user, or None if neither says."""
        if stated is None or self.beam_arcmin is None:
            return self.beam_arcmin if stated is None else stated
        if not math.isclose(stated, self.beam_arcmin, rel_tol=0.01):
            raise _contradiction("beam_arcmin", f"{stated:g}′", f"{self.beam_arcmin:g}′", path)
        return stated

    def resolve_frequency(
        self, stated: float | None, units: Iterable[str | None], path: Origin
    ) -> float | None:
        """A map's frequency. The user's counts only if it is needed to convert one of `units`."""
        parsed = (measured_in(text)[1] for text in (self.unit, *units) if text)
        if not self.frequency_ghz or all(unit.kind == "thermodynamic" for unit in parsed if unit):
            return stated
        if stated and not math.isclose(stated, self.frequency_ghz, rel_tol=SAME_BAND):
            raise InputError(
                f"the header of {path} says {stated:g} GHz, but {setting('frequency_ghz')} says "
                f"{self.frequency_ghz:g}; give each map's own frequency, or correct the header."
            )
        return self.frequency_ghz

    def is_iau(self, stated: str | None, path: Origin) -> bool:
        """Whether U has the sign of the IAU's convention, and so must be flipped."""
        if stated is not None and stated.lower() not in _POLARISATIONS and not self.polarisation:
            raise InputError(
                f"{path} has POLCCONV = '{stated}'; give {setting('polarisation')}: cosmo or iau."
            )
        convention = _reconcile(
            "polarisation",
            stated,
            self.polarisation,
            lambda text: _POLARISATIONS.get(text.lower()),
            "cosmo or iau",
            path,
        )
        return convention == "iau"

    def to_microkelvin(
        self, stated: str | None, path: Origin, quantity: Quantity = "brightness"
    ) -> float:
        """The factor to the power of µK_CMB that `quantity` has, which the unit may leave out."""
        for text in filter(None, (stated, self.unit)):
            held = measured_in(text)[0]
            if (held, quantity) == ("variances", "standard deviations"):
                raise InputError(
                    f"{path} has a column named as an rms, but the unit {text}; correct the unit "
                    "or, if it holds variances, the name."
                )
            if held not in (None, "brightness", quantity):
                raise other_quantity(path, held, f"its unit is {text}")
        unit = _reconcile("unit", stated, self.unit, lambda x: measured_in(x)[1], _UNITS, path)
        if unit is None:
            raise InputError(f"{path} does not state its unit; {_cure_for_no_unit(quantity)}.")
        # Of a unit such as "mK, as seen by the antenna", the start is understood.
        start = measured_in(re.split(r"[\s_,]", stated)[0])[1] if stated else None
        if start and start.scale != unit.scale and not measured_in(str(stated))[1]:
            raise _contradiction("unit", str(stated), str(self.unit), path)
        if unit.kind == "thermodynamic":
            factor = unit.scale
        elif self.has_bandpass:
            raise InputError(
                f"{path} is in {self.unit or stated}, whose conversion through a bandpass depends "
                "on the spectrum that its makers assumed; convert it to K_CMB with their factor."
            )
        elif self.frequency_ghz is None:
            raise InputError(
                f"{path} is in {self.unit or stated}, whose conversion to µK_CMB depends on the "
                f"frequency; give {setting('frequency_ghz')}."
            )
        else:
            factor = unit.to_cmb(self.frequency_ghz)
        return float(factor ** _POWERS[quantity])


NO_OPTIONS = MapOptions()


def check_frequency(ghz: float) -> None:
    """Refuse a frequency that cannot be in GHz."""
    if not 0 < ghz <= 10_000:
        raise InputError(f"a frequency of {ghz:g} GHz is outside 0 to 10,000; give it in GHz.")


def setting(name: str) -> str:
    """An option's name, for messages that serve the command line, Python and experiment files."""
    return f"{_flag(name)} (in Python or an experiment, `{name}`)"


def other_quantity(path: Origin, held: Quantity | None, evidence: str) -> InputError:
    """For a file that holds something else than it was given as."""
    if held not in _NOISE_KEYS:
        return InputError(
            f"{path} cannot be converted to µK_CMB, as {evidence}; check that it is the file you "
            "meant, or write it in K, K_RJ or MJy/sr."
        )
    return InputError(
        f"{path} holds {held}, as {evidence}; give such a map as `{_NOISE_KEYS[held]}`, in an "
        "experiment's noise."
    )


def _cure_for_no_unit(quantity: Quantity) -> str:
    """With no unit, nothing shows that a map of noise is of the kind that it was given as."""
    if quantity not in ("variances", "inverse variances"):
        return f"give {setting('unit')}: {_UNITS}"
    return (
        "give variances as `variance_map` with a `unit` such as uK^2 or K^2, inverse variances as "
        "`inverse_variance_map` with one such as 1/uK^2 or 1/K^2, and hit counts as `hits`"
    )


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _parse_frame(text: str) -> Frame | None:
    return next((frame for frame, names in _FRAMES.items() if text.lower() in names), None)


def _reconcile[Meaning](
    name: str,
    stated: str | None,
    given: str | None,
    parse: Callable[[str], Meaning | None],
    choices: str,
    path: Origin,
) -> Meaning | None:
    from_header = None if stated is None else parse(stated)
    if given is None:
        if stated is not None and from_header is None:
            raise InputError(
                f"{path} has the unknown {name} '{stated}'; give {setting(name)}: {choices}."
            )
        return from_header
    from_user = parse(given)
    if from_user is None:
        raise InputError(f"the {name} '{given}' is unknown; use {choices}.")
    if from_header not in (None, from_user):
        raise _contradiction(name, str(stated), given, path)
    return from_user


def _contradiction(name: str, stated: str, given: str, path: Origin) -> InputError:
    return InputError(
        f"the header of {path} says {stated}, but {setting(name)} says {given}; "
        "leave the setting out or correct the header."
    )
