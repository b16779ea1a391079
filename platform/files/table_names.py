"""The names that people and programs give to the columns of tables."""

import re

MULTIPOLE_NAMES = {"l", "ell", "ells", "ℓ", "multipole"}
FILE_NAMES = {"file", "filename", "files", "path", "filepath", "map"}
SKY_NAMES = {"sky", "skyid", "realisation", "realization"}


def _spectrum_names(pair: str, *others: str) -> set[str]:
    marks = ("", "c", "d", "n", "cl", "dl", "nl", "cell", "dell", "nell")
    return {name for mark in marks for name in (mark + pair, pair + mark)} | set(others)


# A lone "Cl" is temperature; TEMPERATURE, GRADIENT, CURL and G-T are HEALPix's names.
SPECTRUM_NAMES = {
    "TT": _spectrum_names("tt", "temperature", "cl", "dl", "nl", "cell", "dell", "nell"),
    "EE": _spectrum_names("ee", "gradient"),
    "BB": _spectrum_names("bb", "curl"),
    "TE": _spectrum_names("te", "et", "gt", "tg"),
}
BEAM_NAMES = {
    "T": {"t", "temperature", "beam", "bl", "bell", "intbeam", "blt"},
    "P": {"p", "e", "polarization", "polarisation", "gradient", "polbeam", "blp", "ble"},
}

MAP_ENDINGS = (".fits", ".fits.gz", ".fit", ".npy")
BRACKETED = re.compile(r"[\[(](.*)[\])]\s*$")


def plain_name(name: str) -> str:
    """A name without case, punctuation, a bracketed unit or CLASS's leading column number."""
    return re.sub(r"^\d+:|[\W_]", "", BRACKETED.sub("", name)).lower()


def header_likeness(cells: list[str]) -> tuple[int, bool, int]:
    """A rank among lines of words: known names count most, then no file name, then no gaps."""
    known = MULTIPOLE_NAMES.union(FILE_NAMES, *SPECTRUM_NAMES.values(), *BEAM_NAMES.values())
    return (
        sum(plain_name(cell) in known for cell in cells),
        not any(cell.lower().endswith(MAP_ENDINGS) for cell in cells),
        sum(map(bool, cells)),
    )


def stated_kind(name: str) -> str | None:
    """Whether a name such as Dl_TT says that its column is "Cl" or "Dl"."""
    letter = re.fullmatch(r"(?:[teb]{2})?([cd])(?:l|ell)?(?:[teb]{2})?", plain_name(name))
    return f"{letter[1].upper()}l" if letter else None
