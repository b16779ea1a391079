"""Skies and instruments: arrays in, arrays out. `conventions` defines the shapes and units."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from cmbforge.simulations.nongaussian.generator import fnl_pairs
    from cmbforge.simulations.skies.gaussian import gaussian_maps

__all__ = ["fnl_pairs", "gaussian_maps"]

# Loaded on first use, so that importing one small module here costs neither CAMB nor healpy.
_MODULES = {"fnl_pairs": "nongaussian.generator", "gaussian_maps": "skies.gaussian"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
