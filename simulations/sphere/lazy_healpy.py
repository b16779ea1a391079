"""healpy, loaded on first use. It brings in astropy and matplotlib, which take half a second."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):  # asked by tools that look through all modules
        raise AttributeError(name)
    return getattr(import_module("healpy"), name)
