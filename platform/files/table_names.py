"""The names that people and programs give to the columns of tables."""

import re
import unicodedata
from dataclasses import dataclass

MULTIPOLE_NAMES = {"l", "ell", "ells", "multipole", "multipoles"}
FILE_NAMES = {"file", "filename", "files", "path", "filepath", "map"}
SKY_NAMES = {"sky", "skyid", "realisation", "realization"}
REMARK_NAMES = {"note", "notes", "remark", "remarks", "comment", "comments", "description"}

# A unit. The brackets of Dl(TT) and C(l) hold part of the name.
BRACKETED = re.compile(r"[\[(](?!(?:[TEB]{2}|l|ell|ℓ)[\])])(.*)[\])]\s*$")

_POWERS = ("cl", "dl", "nl", "cell", "dell", "nell")
# ℓ(ℓ + 1) ... / 2π, however it is typed.
_DL_FACTOR = re.compile(
    r"[\[(]?\\?(?:ell|[lLℓ])\*?\(\\?(?:ell|[lLℓ]) ?\+ ?1\)(?![\])]?(?:\^|\*\*|²))"
    r"(.{0,20}?)/ ?\(?2[ */\\]?(?:pi|π)[\])]*"
)
_HEDGED = re.compile(
    r"(?i)\b(not?\b|without|raw|remov|divide|multiply|convert|get\b)|\bC_?(l|ell)[ ,;].*\+ ?1\)"
)
_UNCERTAINTY = re.compile(r"err|sig|std|var|cov|delta|unc|low|high|upper|min|max")


@dataclass(frozen=True)
class ColumnMeaning:
    """The plain names of a column, and the words that mark it within a longer name."""

    names: set[str]
    words: set[str]

    def among(self, names: list[str]) -> list[int]:
        """The columns that may hold it. `EE=BB` names one column twice."""
        exact = [
            column
            for column, name in enumerate(names)
            if any(plain_name(part) in self.names for part in name.split("="))
        ]
        return exact or [
            column
            for column, name in enumerate(names)
            if self.words & words_of(name) and not _UNCERTAINTY.search(plain_name(name))
        ]


def _spectrum(pairs: set[str], *others: str) -> ColumnMeaning:
    marks = ("", "c", "d", "n", "crosscorr", *_POWERS)
    cores = (*pairs, *others)
    names = {name for core in cores for mark in marks for name in (mark + core, core + mark)}
    return ColumnMeaning(names, {mark + pair for pair in pairs for mark in ("", *_POWERS)})


MULTIPOLE = ColumnMeaning(MULTIPOLE_NAMES, set())
# The names in words, and G-T, are HEALPix's. Those like TxE are CAMB's.
SPECTRA = {
    "TT": _spectrum({"tt"}, "txt", "temperature"),
    "EE": _spectrum({"ee"}, "exe", "gradient", "grad", "emode"),
    "BB": _spectrum({"bb"}, "bxb", "curl", "bmode"),
    "TE": _spectrum({"te", "et"}, "txe", "gt", "tg"),
}
ANY_SPECTRUM = ColumnMeaning(set(_POWERS), set())
BEAMS = {
    "T": ColumnMeaning(
        {"t", "temperature", "beam", "bl", "bell", "intbeam", "blt", "bellt"}, set()
    ),
    "P": ColumnMeaning(
        {"p", "e", "polarization", "polarisation", "gradient", "polbeam", "blp", "ble", "bellp"},
        set(),
    ),
}
_FREQUENCIES = {"frequency", "freq", "nu", "ν", "ghz", "wavenumber"}
_RESPONSES = {"response", "transmission", "bandpass", "passband", "weight", "weights"}
FREQUENCY = ColumnMeaning(_FREQUENCIES, _FREQUENCIES)
RESPONSE = ColumnMeaning(_RESPONSES, _RESPONSES)
TRANSFER = ColumnMeaning({"transfer", "transferfunction", "tf", "fl", "fell", "filter"}, set())
_KNOWN = FILE_NAMES.union(
    *(each.names for each in (MULTIPOLE, ANY_SPECTRUM, *SPECTRA.values(), *BEAMS.values())),
    *(each.names for each in (FREQUENCY, RESPONSE, TRANSFER)),
)


def plain_name(name: str) -> str:
    """A name without case, punctuation, a bracketed unit or CLASS's leading column number."""
    # NFKC folds a script ℓ into a plain one.
    name = unicodedata.normalize("NFKC", BRACKETED.sub("", name))
    return re.sub(r"^\d+:|[\W_]", "", name).lower()


def words_of(text: str) -> set[str]:
    """The runs of letters and digits in a text, in lower case."""
    return set(re.findall(r"[^\W_]+", text.lower()))


def header_likeness(cells: list[str]) -> tuple[int, int]:
    """A rank among lines of words: known names count most, then having no gaps."""
    plain = [plain_name(cell).rstrip("0123456789") for cell in cells]
    return sum(name in _KNOWN for name in plain), sum(map(bool, cells))


def stated_kind(name: str) -> str | None:
    """Whether a name such as Dl_TT says that its column is "Cl" or "Dl"."""
    field = "(?:[teb]{2}|temperature|[eb]mode)?"
    letter = re.fullmatch(rf"(?=..){field}([cd])(?:l|ell)?{field}", plain_name(name))
    if not letter and re.fullmatch(r"[\w^ -]+", BRACKETED.sub("", name)):  # words, and no formula
        letter = re.search(r"(?<![a-z])([cd])_?(?:l|ell)(?![a-z])", name.lower())
    return f"{letter[1].upper()}l" if letter else None


def as_dl(name: str) -> str:
    """A name such as l(l+1)C_l^TT/2pi, as Dl_TT. Any other is left as it is."""
    rest, count = _DL_FACTOR.subn(r"\1", name)
    rest = re.sub(r"^[ *$]*(C_?\\?(ell|l|ℓ))?[_^]?", "", rest)
    return f"Dl_{rest}".rstrip("_$") if count else name


def says_dl(remark: str) -> bool:
    """Whether a line above a table says that its values are ℓ(ℓ + 1) C_ℓ / 2π."""
    return bool(_DL_FACTOR.search(remark)) and not _HEDGED.search(remark)
