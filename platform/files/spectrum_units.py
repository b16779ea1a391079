"""The unit of a table of spectra: as stated, or µK² where the values' size allows that."""

import re
from collections.abc import Callable, Mapping

import numpy as np

from cmbforge.platform.files.raw_table import RawTable
from cmbforge.simulations.conventions import T_CMB, Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.units import parse_unit

Spectra = dict[str, Array]
Doubt = Callable[[Spectra], str | None]
"""What is wrong with the size of C_ℓ in µK², if anything is."""

_CHOICES = "K^2, mK^2, uK^2 or dimensionless, which is (ΔT/T)²"
_DIMENSIONLESS = re.compile(r"(?i)dimensionless|\(?(d|Δ|delta ?)T/T\)?(\^?2|²)?")
_SQUARED_UNIT = re.compile(
    r"(?<!from )(?<![^\W_])(?:(?:mu|micro|milli|[uµμ])[ ,-]*|[mn])?K(?:_?CMB)?"
    r"[\])]?(?:\^|\*\*)?[2²](?!\w)"
)
_LATEX = re.compile(r"\\(?:rm|mathrm|text) *|[${}\\]")

# Bounds on the largest D_ℓ up to ℓ = 50, in µK². The CMB has 1400 in TT, 0.1 in EE and 1e-3 in
# lensing BB; in K² it has 1e-12 of that, and in mK² 1e-6.
_FAINTEST = {"TT": 1e-6, "EE": 1e-6, "BB": 1e-8}
_BRIGHTEST = 1e8
_TT_IN_MILLIKELVIN = (1e-4, 0.1)


def in_microkelvin(
    spectra: Spectra, table: RawTable, columns: Mapping[str, int], given: str | None, doubt: Doubt
) -> Spectra:
    """The `spectra` that were read from these `columns`, in µK².

    A unit beside a column's name, or `given` by the user, is refused only if the values are plainly
    in µK². One in the lines above the table may speak of something else, so it counts only if it
    leaves no `doubt`.
    """
    stated = {name: table.unit(column) for name, column in columns.items()}
    shared = next(filter(None, stated.values()), None)
    if shared is None and (mentioned := _mentioned_unit(table.preamble)):
        factor = _factor(mentioned)
        if factor and not doubt({name: values * factor for name, values in spectra.items()}):
            shared = mentioned
    if shared is None and given is None:
        if reason := doubt(spectra):
            raise InputError(
                f"{table.path} states no unit, and in µK² {reason}; give the `unit` that it was "
                f"written in: {_CHOICES}."
            )
        return spectra
    converted = {
        name: values * _reconciled(stated[name] or shared, given, table)
        for name, values in spectra.items()
    }
    if not doubt(spectra) and (reason := doubt(converted)):
        where = "header" if shared else "`unit`"
        raise InputError(f"If {table.path} is in {shared or given}, {reason}; correct its {where}.")
    return converted


def doubt_of_sky(spectra: Spectra) -> str | None:
    """Judged by the brightest kind of spectrum that there is. A toy's size is let pass."""
    name = next((name for name in _FAINTEST if name in spectra and spectra[name][2:].any()), None)
    if name is None:
        return None
    ell = np.arange(len(spectra[name]))
    power = (ell * (ell + 1) / (2 * np.pi) * spectra[name])[2:51]
    low, high = _TT_IN_MILLIKELVIN
    like_millikelvin = name == "TT" and low < np.median(power[:9]) and power.max() < high
    if like_millikelvin or (power.any() and not _FAINTEST[name] < power.max() < _BRIGHTEST):
        return f"its {name} reaches D_ℓ = {power.max():.2g} on large scales, unlike the CMB's"
    return None


def doubt_of_noise(spectra: Spectra, deepest_uk_arcmin: float) -> str | None:
    """Judged by the noisiest kind of spectrum, on the scales that are measured."""
    rows = [spectra[name][2:] for name in _FAINTEST if name in spectra]
    levels = [np.median(row[row <= max(_BRIGHTEST, row.min())]) for row in rows]
    depth = np.degrees(np.sqrt(max(levels, default=0))) * 60
    if 0 < depth < deepest_uk_arcmin:
        return f"its noise is {depth:.2g} µK·arcmin, deeper than any survey's"
    if depth > np.degrees(np.sqrt(_BRIGHTEST)) * 60:
        return f"its noise is {depth:.2g} µK·arcmin, which buries any sky"
    return None


def _mentioned_unit(preamble: str) -> str | None:
    """CLASS opens with "dimensionless", and others say that of the lensing potential alone."""
    units = {_factor(text): text for text in _SQUARED_UNIT.findall(_LATEX.sub("", preamble))}
    if not units and (match := _DIMENSIONLESS.search(preamble)):
        return match[0]
    return next(iter(units.values())) if len(units) == 1 else None


def _factor(text: str) -> float | None:
    if _DIMENSIONLESS.fullmatch(text.strip()):
        return T_CMB**2
    unit = parse_unit(re.sub(r"(?<=[2²])[ .*]*sr$", "", text), squared=True)
    return unit.scale**2 if unit and unit.kind == "thermodynamic" else None


def _reconciled(stated: str | None, given: str | None, table: RawTable) -> float:
    from_file, from_user = (None if text is None else _factor(text) for text in (stated, given))
    if given is not None and from_user is None:
        raise InputError(f"The `unit` '{given}' of {table.path} is unknown; use {_CHOICES}.")
    foreign = stated is not None and from_file is None and parse_unit(stated, squared=True)
    if foreign or not (factor := from_user or from_file):
        raise InputError(
            f"{table.path} has the unit '{stated}', and spectra are read in CMB temperature: "
            f"convert it or, if it means one of these, give that as `unit`: {_CHOICES}."
        )
    if from_file not in (None, factor):
        raise InputError(
            f"{table.path} says {stated}, but its `unit` says {given}; leave the setting out or "
            "correct the file."
        )
    return factor
