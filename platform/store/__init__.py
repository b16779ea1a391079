"""Stores of labelled maps in Zarr v3. `docs/stores.md` gives the format and its guarantees."""

from cmbforge.platform.store.layout import store_bytes
from cmbforge.platform.store.reading import Store, open_store

__all__ = ["Store", "open_store", "store_bytes"]
