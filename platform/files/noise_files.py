"""A user's noise: a pixel covariance, or a folder of noise maps."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cmbforge.platform.files.conform import MapTarget, conform
from cmbforge.platform.files.fits import is_map_name
from cmbforge.platform.files.limits import check_file
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.files.maps import read_map_batches
from cmbforge.simulations.conventions import Array, Fields, cell_count, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.rings import ring_numbers

MAX_COVARIANCE_ROWS = 12_288  # T at nside 32


def read_covariance(path: Path, options: MapOptions, fields: Fields, nside: int) -> Array:
    """A .npy matrix over `(field, cell)`, as µK², NESTED and COSMO. It must be Galactic."""
    check_file(path)
    if options.columns:
        raise InputError(f"{path} is a matrix, with no columns to pick: leave `columns` out.")
    rows = len(fields) * cell_count(nside)
    if rows > MAX_COVARIANCE_ROWS:
        raise InputError(
            f"A pixel covariance is limited to {MAX_COVARIANCE_ROWS:,} rows, not {rows:,}: "
            "use a variance map or noise maps at this resolution."
        )
    try:
        matrix = np.lib.format.open_memmap(path, mode="r")
    except ValueError:
        raise InputError(f"{path} is no .npy file: save the covariance with numpy.save.") from None
    if (
        matrix.shape != (rows, rows)
        or matrix.dtype.kind not in "fiu"
        or not np.isfinite(matrix).all()
    ):
        raise InputError(
            f"{path} has shape {matrix.shape}: {fields} at nside {nside} needs {rows} × {rows} "
            "finite values, one field after another, masked cells included."
        )
    if options.resolve_frame(None, path) != "galactic":
        raise InputError(f"{path} cannot be rotated: give the covariance in the Galactic frame.")
    cells = np.arange(cell_count(nside))
    source = cells if options.is_nested(None, path) else ring_numbers(nside)
    order = (np.arange(len(fields))[:, None] * len(cells) + source).ravel()
    if not options.unit:
        raise InputError(f"{path} does not state its unit; give `unit`, such as uK^2 or K^2.")
    factor = options.to_microkelvin(None, path, "variances")
    covariance: Array = factor * matrix[np.ix_(order, order)].astype(float)
    if options.is_iau(None, path) and "U" in fields:
        covariance[-len(cells) :] *= -1
        covariance[:, -len(cells) :] *= -1
    return covariance


def read_noise_maps(path: Path, options: MapOptions, fields: Fields, target: MapTarget) -> Array:
    """Every map in a folder, or in one .npy file, `(sample, field, cell)`."""
    files = [path]
    if path.is_dir():
        files = sorted(item for item in path.iterdir() if is_map_name(item.name))
    if not files:
        raise InputError(f"{path} holds no FITS or .npy files: give the folder of noise maps.")
    maps = []
    for file in files:
        for batch in read_map_batches(file, fields, options):
            if nside_of(batch.maps) != target.nside:
                raise InputError(
                    f"{file} has nside {nside_of(batch.maps)}: bring noise maps to nside "
                    f"{target.nside} in the same way as your data."
                )
            unbeamed = replace(batch, beam_arcmin=None, beam_table=None)
            maps.append(conform(unbeamed, target, blanks=True))
    return np.concatenate(maps)
