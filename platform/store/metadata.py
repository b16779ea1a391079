"""Every file of a store but its samples: Zarr metadata, coordinates, the mask and the tables."""

import json
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import zarr
from zarr.codecs import BytesCodec, Crc32cCodec, ZstdCodec
from zarr.storage import MemoryStore

from cmbforge.platform.store.chunks import ZSTD_LEVEL, ChunkedArray
from cmbforge.platform.store.record import ROOT_FILE, Record
from cmbforge.simulations.conventions import SPLITS, Array, Split

MAP_ATTRIBUTES = {"units": "uK_CMB", "grid_mapping": "crs", "polarisation_convention": "COSMO"}


def static_files(record: Record, mask: Array, tables: Mapping[str, Array]) -> dict[str, bytes]:
    """The files by name, the root's first."""
    buffers: dict[str, Any] = {}
    store = MemoryStore(buffers)
    root = zarr.create_group(store, attributes=record.attributes())
    _add_grid(root, "", record)
    _add_values(root, "mask", mask.astype(bool), ("cell",), {"grid_mapping": "crs"})
    for split in SPLITS:
        _add_split(root, split, record)
    root.create_group("tables")
    chunks = {}
    for name, values in tables.items():
        array = record.table(name)
        axes = [f"{array.name.removeprefix('tables/')}_{axis}" for axis in range(len(array.shape))]
        _declare(root, array, tuple(axes), {})
        if 0 not in array.shape:
            chunks[array.key(0)] = array.encode(np.asarray(values))
    with warnings.catch_warnings():
        # xarray warns without consolidated metadata, and Zarr warns that it is an extension.
        warnings.filterwarnings("ignore", "Consolidated metadata")
        for group in (*SPLITS, "tables", ""):
            zarr.consolidate_metadata(store, group)
    files = {name: buffers[name].to_bytes() for name in (ROOT_FILE, *sorted(buffers))}
    for name, content in files.items():
        if name.endswith(ROOT_FILE):
            files[name] = _canonical(json.loads(content))
    return files | chunks


def with_record(root_file: bytes, record: Record) -> bytes:
    """The root's metadata file, with this record in place of the one that it has."""
    return _canonical(json.loads(root_file) | {"attributes": record.attributes()})


def _canonical(metadata: dict[str, Any]) -> bytes:
    """Zarr lists a group's members in no fixed order."""
    return json.dumps(metadata, indent=1, sort_keys=True).encode()


def _add_split(root: zarr.Group, split: Split, record: Record) -> None:
    root.create_group(split)
    for name, array in record.layout(split).arrays.items():
        dimensions = record.layout(split).dimensions(name)
        on_sphere = MAP_ATTRIBUTES | {"coordinates": "crs"}
        _declare(root, array, dimensions, on_sphere if "cell" in dimensions else {})
    _add_grid(root, f"{split}/", record)
    sky, channels = record.experiment.sky, record.experiment.instrument.all_channels
    suffixes = [f"_{number}" for number in range(len(channels))] if len(channels) > 1 else [""]
    fields = [field + suffix for suffix in suffixes for field in sky.fields]
    coordinates = {"field": fields, "parameter": list(sky.priors)}
    coordinates |= {"nuisance": record.nuisances} if record.nuisances else {}
    for name, labels in coordinates.items():
        coordinate = root.create_array(
            f"{split}/{name}",
            shape=(len(labels),),
            dtype=str,
            compressors=Crc32cCodec(),
            dimension_names=(name,),
        )
        coordinate[:] = np.array(labels)


def _add_grid(root: zarr.Group, prefix: str, record: Record) -> None:
    """The HEALPix grid in the CF conventions, which xdggs reads."""
    nside = record.experiment.sky.nside
    grid = {
        "grid_mapping_name": "healpix",
        "refinement_level": nside.bit_length() - 1,
        "indexing_scheme": "nested",
    }
    _add_values(root, f"{prefix}crs", np.zeros((), np.int8), (), grid)
    cells = np.arange(12 * nside**2)
    _add_values(root, f"{prefix}cell", cells, ("cell",), {"standard_name": "healpix_index"})


def _add_values(
    root: zarr.Group,
    name: str,
    values: Array,
    dimensions: tuple[str, ...],
    attributes: dict[str, Any],
) -> None:
    array = ChunkedArray.whole(name, values.shape, values.dtype.str)
    _declare(root, array, dimensions, attributes)[...] = values


def _declare(
    root: zarr.Group, array: ChunkedArray, dimensions: tuple[str, ...], attributes: dict[str, Any]
) -> Any:
    return root.create_array(
        array.name,
        shape=array.shape,
        chunks=tuple(max(1, length) for length in array.chunk_shape),
        dtype=array.dtype,
        fill_value=array.fill_value,
        serializer=BytesCodec(endian="little"),
        compressors=[*[ZstdCodec(level=ZSTD_LEVEL)] * array.compressed, Crc32cCodec()],
        dimension_names=dimensions,
        attributes=attributes,
        config={"write_empty_chunks": True},
    )
