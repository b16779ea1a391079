"""Which columns of a HEALPix table hold the Stokes fields, their variances or a mask."""

import re
from pathlib import Path

from cmbforge.simulations.errors import InputError

_STOKES = {
    "T": r"[TI]|TEMP(ERATURE)?|INTENSITY|SIGNAL|[TI]_?(STOKES|MAP)|STOKES_?I",
    "Q": r"Q|Q[_ -]?(STOKES|MAP|POL(ARI[SZ]ATION)?)|STOKES_?Q",
    "U": r"U|U[_ -]?(STOKES|MAP|POL(ARI[SZ]ATION)?)|STOKES_?U",
}
_VARIANCE = {
    "T": r"(II|TT|I|T)_?(COV|VAR(IANCE)?)|II|TT",
    "Q": r"QQ?_?(COV|VAR(IANCE)?)|QQ",
    "U": r"UU?_?(COV|VAR(IANCE)?)|UU",
}
_NOT_SKY = r"MASK|HIT|N_?OBS|COV|VAR|WEIGHT|RMS|ERR|SIGMA"

FIELDS_BY_COUNT = {1: "T", 2: "QU", 3: "TQU"}


def stokes_columns(names: list[str], path: Path) -> dict[str, str]:
    """The column of each field: by name, or by position if no name is a known one."""
    if named := _matching(names, _STOKES):
        return named
    candidates = [name for name in names if not re.search(_NOT_SKY, name)]
    if len(candidates) not in FIELDS_BY_COUNT:
        raise InputError(
            f"none of the columns of {path} ({', '.join(names)}) is a known field; "
            "name them I_STOKES, Q_STOKES and U_STOKES."
        )
    return dict(zip(FIELDS_BY_COUNT[len(candidates)], candidates, strict=True))


def variance_columns(names: list[str], path: Path) -> dict[str, str]:
    """Columns such as II_COV if there are any; else the file's fields are taken as variances."""
    if named := _matching(names, _VARIANCE):
        return named
    return _matching(names, {"T": "VAR(IANCE)?"}) or stokes_columns(names, path)


def mask_columns(names: list[str], path: Path) -> list[str]:
    """The columns that must all keep a pixel for it to be kept."""
    chosen = [name for name in names if "MASK" in name] or [*_matching(names, _STOKES).values()]
    if not chosen and len(names) > 1:
        raise InputError(
            f"{path} holds several masks ({', '.join(names)}); write the one you want to a file "
            "of its own."
        )
    return chosen or names


def _matching(names: list[str], patterns: dict[str, str]) -> dict[str, str]:
    matches = {
        field: [name for name in names if re.fullmatch(pattern, name)]
        for field, pattern in patterns.items()
    }
    return {field: found[0] for field, found in matches.items() if found}
