"""Which columns of a HEALPix table hold the Stokes fields, their noise or a mask.

Names are in upper case. Where they leave a doubt the user is asked, and nothing is guessed.
"""

import re
from functools import cache

from cmbforge.platform.files.map_options import setting
from cmbforge.platform.files.map_sources import Origin
from cmbforge.platform.files.map_units import Quantity
from cmbforge.simulations.conventions import Fields
from cmbforge.simulations.errors import InputError

FIELDS_BY_COUNT = {1: "T", 2: "QU", 3: "TQU"}

_STOKES = {
    "T": r"[TI]|TEMP(ERATURE)?|INTENSITY|SIGNAL|[TI]_?(STOKES|MAP)|STOKES_?I",
    "Q": r"Q|Q[_ -]?(STOKES|MAP|POL(ARI[SZ]ATION)?)|STOKES_?Q",
    "U": r"U|U[_ -]?(STOKES|MAP|POL(ARI[SZ]ATION)?)|STOKES_?U",
}
_LETTERS = {"T": "IT", "Q": "Q", "U": "U"}
_QUALIFIED = {field: rf"(.+[_ -])?[{own}]([_ -].+|\d.*)?" for field, own in _LETTERS.items()}
_NOISE_WORD = r"INV|I?COV|I?VAR|WEIGHT|PRECISION"
_DIAGONAL = {
    field: rf"(.+_)?[{own}]{{2}}|[{own}]{{1,2}}_?({_NOISE_WORD}).*|.*({_NOISE_WORD}).*_[{own}]"
    for field, own in _LETTERS.items()
}
_QUANTITIES: dict[Quantity, str] = {  # the first that matches
    "inverse variances": r"INV(?!ERTED)|IVAR|ICOV|WEIGHT|PRECISION",
    "hit counts": r"(?<!W)HIT|N_?OBS|COUNT",
    "variances": r"COV(?!ER)|VAR|(RMS|SIGMA)_?(2$|\^2|SQ)",
    "standard deviations": r"RMS|ERR|SIGMA|STD",
}
_MASK = r"MASK(?!ED)|^MASKED$"
_PLACEHOLDER = r"(UNKNOWN|UNNAMED|COL(UMN)?|FIELD|MAP|DATA|[CF])?[_ ]?\d?"
_MODEL_PARAMETER = r"BETA|INDEX|^TAU|EBV|RADIANCE|^EM(_|$)|CHI_?(2|SQ)"
_NO_STOKES_FIELD = (
    rf"{_MODEL_PARAMETER}|TEMP_(?!CMB|MAP)|^T_?(D|DUST|E)(_|$)|^[EBPV](_|$)|ANG|PSI|KAPPA"
)


def picked_columns(names: list[str], columns: tuple[str | int, ...], path: Origin) -> list[str]:
    """The columns that the user names, or numbers from 1 as FITS does."""
    known = {str(number): name for number, name in enumerate(names, 1)} | {n: n for n in names}
    for column in columns:
        if str(column).upper() not in known:
            raise InputError(
                f"{path} has no column {column}; give {setting('columns')} as names or as numbers "
                f"from 1, out of {', '.join(names)}."
            )
    return [known[str(column).upper()] for column in columns]


def picked_fields(names: list[str], columns: tuple[str | int, ...], path: Origin) -> dict[str, str]:
    """One, two or three picked columns are T, QU or TQU."""
    picked = picked_columns(names, columns, path)
    if len(picked) not in FIELDS_BY_COUNT:
        raise InputError(
            f"{setting('columns')} picks {len(picked)} columns of {path}; give one for T, two "
            "for Q and U, or three for T, Q and U."
        )
    found = dict(zip(FIELDS_BY_COUNT[len(picked)], picked, strict=True))
    for field, name in found.items():
        if (own := _field_of(name, _STOKES) or _field_of(name, _QUALIFIED)) not in (None, field):
            raise InputError(
                f"{setting('columns')} makes the {own} column {name} of {path} its {field}; give "
                "the columns in the order T, Q, U, and count them from 1."
            )
    return found


@cache
def quantity_in(name: str) -> Quantity | None:
    """The measure of noise that a column's name says it holds."""
    return next((kind for kind, words in _QUANTITIES.items() if re.search(words, name)), None)


def names_a_square(name: str) -> bool:
    """Whether a column's name shows variances or their inverse, and not their square root."""
    return bool(re.search(r"COV|VAR|WEIGHT|PRECISION|(^|_)(II|TT|QQ|UU)($|_)", name))


def stokes_columns(names: list[str], path: Origin) -> dict[str, str]:
    """The column of each field: by its name, or by its position if it has no real name."""
    candidates = [name for name in names if not (re.search(_MASK, name) or quantity_in(name))]
    if any(re.search(_MODEL_PARAMETER, name) for name in names):
        candidates = [name for name in candidates if not re.match(r"T$|TEMP", name)]
    candidates = [name for name in candidates if not re.search(_NO_STOKES_FIELD, name)]
    if named := _matching(candidates, _STOKES, path) or _matching(candidates, _QUALIFIED, path):
        return named
    nameless = all(re.fullmatch(_PLACEHOLDER, name) for name in candidates)
    if len(candidates) == 1 or (nameless and len(candidates) in FIELDS_BY_COUNT):
        return dict(zip(FIELDS_BY_COUNT[len(candidates)], candidates, strict=True))
    raise _in_doubt(names, path)


def noise_columns(names: list[str], quantity: Quantity, path: Origin) -> dict[str, str]:
    """Each field's column of `quantity`, or failing that of whatever noise the file holds."""
    own = [name for name in names if quantity_in(name) == quantity]
    other = [name for name in names if quantity_in(name)]
    bare = [name for name in names if name not in other]
    for candidates in (own, bare, other):
        if named := _matching(candidates, _DIAGONAL, path):
            return named
        if candidates and candidates is not bare:
            named = _matching(candidates, _QUALIFIED, path)
            if not named and len(candidates) > 1 and candidates is own:
                raise _in_doubt(names, path)
            return named or {"T": candidates[0]}
    return stokes_columns(names, path)


def hits_column(names: list[str], path: Origin) -> str:
    """The one column of hit counts. Several that could be it raise InputError."""
    candidates = [name for name in names if quantity_in(name) == "hit counts"] or names
    if len(candidates) > 1:
        raise _in_doubt(names, path)
    return candidates[0]


def mask_columns(names: list[str], path: Origin) -> list[str]:
    """The columns that must all keep a pixel for it to be kept."""
    chosen = [name for name in names if "MASK" in name]
    chosen = chosen or [name for name in names if _field_of(name, _STOKES)]
    if not chosen and len(names) > 1:
        raise InputError(
            f"{path} holds several masks ({', '.join(names)}); name the one you want with "
            "`columns` in the experiment's mask, or with --mask-columns for `cmbforge noise`."
        )
    return chosen or names


def require_fields(present: str, fields: Fields, path: Origin) -> None:
    """Raise InputError unless the fields `present` in a file include all of `fields`."""
    if not set(fields) <= set(present):
        held = "only temperature" if present == "T" else f"only {' and '.join(present)}"
        raise InputError(
            f"{path} holds {held}, but {fields} is needed; give a map with the fields "
            f"{', '.join(fields)}."
        )


def _field_of(name: str, patterns: dict[str, str]) -> str | None:
    return next((field for field, pattern in patterns.items() if re.fullmatch(pattern, name)), None)


def _matching(names: list[str], patterns: dict[str, str], path: Origin) -> dict[str, str]:
    fields = {name: _field_of(name, patterns) for name in names}
    matches = {field: [name for name in names if fields[name] == field] for field in patterns}
    for found in matches.values():
        if len(found) > 1:
            raise _in_doubt(found, path)
    return {field: found[0] for field, found in matches.items() if found}


def _in_doubt(names: list[str], path: Origin) -> InputError:
    return InputError(
        f"the names of the columns {', '.join(names)} in {path} do not say which to read; if the "
        f"map is among them, name its T, QU or TQU columns with {setting('columns')}."
    )
