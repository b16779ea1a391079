"""What a map's unit says that it measures."""

import re
import unicodedata
from functools import cache
from typing import Literal

from cmbforge.simulations.units import Unit, parse_unit

Quantity = Literal[
    "brightness", "standard deviations", "variances", "inverse variances", "hit counts", "other"
]

_INVERSE = re.compile(r"(?i)^\s*(1?\s*/|inv(erse)?|per\b)|(\^|\*\*)?[({]?[-−][12][)}]?")
_COUNTS = re.compile(r"hit|count|sample|obs|^\s*(s|sec|seconds?)\s*$", re.IGNORECASE)
_OTHER = re.compile(
    r"/\s*(beam|pix)|arcmin|sqrt|km|mag|\b(cm|m|pc|w|rad|deg|degrees?|rayleighs?)(\b|\d)",
    re.IGNORECASE,
)


@cache
def measured_in(text: str) -> tuple[Quantity | None, Unit | None]:
    """What a map in this unit holds, and the unit of brightness of which it is a power."""
    text = unicodedata.normalize("NFKC", text)
    if unit := parse_unit(text):
        return "brightness", unit
    if _INVERSE.search(text) and (unit := parse_unit(_INVERSE.sub("", text), squared=True)):
        return "inverse variances", unit
    if unit := parse_unit(text, squared=True):
        return "variances", unit
    if _COUNTS.search(text):
        return "hit counts", None
    return "other" if _OTHER.search(text) else None, None
