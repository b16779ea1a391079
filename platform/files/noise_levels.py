"""Maps of how noisy each pixel is: variances, inverse variances and hit counts."""

import re
from pathlib import Path

import numpy as np

from cmbforge.platform.files.columns import (
    hits_column,
    names_a_square,
    noise_columns,
    picked_columns,
    picked_fields,
    quantity_in,
    require_fields,
)
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions, other_quantity
from cmbforge.platform.files.map_units import Quantity, measured_in
from cmbforge.platform.files.map_values import open_columns, read_columns, stated_units
from cmbforge.simulations.conventions import T_CMB, Array, Fields, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.sphere.frames import Frame
from cmbforge.simulations.sphere.hierarchy import variance_at


def read_variance(
    path: Path | str,
    nside: int,
    fields: Fields,
    options: MapOptions = NO_OPTIONS,
    mask: Array | None = None,
) -> Array:
    """Noise variances in µK² per pixel of `nside`, Galactic, `(field, cell)`.

    Where `mask` cuts the sky the file may be unseen or zero, and the field's largest variance
    stands in.
    """
    variance, frame = _read_fields(Path(path), fields, options, "variances")
    variance[variance <= 0] = np.nan
    variance = _completed(variance_at(variance, nside, frame), mask, path, "variance")
    return _possible(variance, path, "inverse_variance_map")


def read_inverse_variance(
    path: Path | str,
    nside: int,
    fields: Fields,
    options: MapOptions = NO_OPTIONS,
    mask: Array | None = None,
) -> Array:
    """The variances, as `read_variance` gives them, of a map of inverse variances."""
    weights, frame = _read_fields(Path(path), fields, options, "inverse variances")
    variance = _completed(1 / _summed(weights, nside, frame, path), mask, path, "inverse variance")
    return _possible(variance, path, "variance_map")


def read_hits(
    path: Path | str, nside: int, options: MapOptions = NO_OPTIONS, mask: Array | None = None
) -> Array:
    """Hit counts per pixel of `nside`, Galactic, `(cell,)`, with a mean of 1 over the kept sky.

    Where `mask` cuts the sky the file may be unseen or zero, and the fewest hits stand in.
    """
    path = Path(path)
    with open_columns(path) as table:
        names = [*table.columns]
        picked = picked_columns(names, options.columns, path) if options.columns else names
        name = hits_column(picked, path)
        unit = table.unit(name) or ""
        for held, evidence in [
            (quantity_in(name), f"its column is {name}"),
            (measured_in(unit)[0], f"its unit is {unit}"),
        ]:
            if held in ("variances", "standard deviations"):
                raise other_quantity(path, held, evidence)
        hits, frame = read_columns(table, [name], options)
    hits = 1 / _completed(1 / _summed(hits, nside, frame, path), mask, path, "hit count")[0]
    relative: Array = hits / (hits if mask is None else hits[mask]).mean()
    return relative


def _read_fields(
    path: Path, fields: Fields, options: MapOptions, quantity: Quantity
) -> tuple[Array, Frame]:
    """`quantity` in its power of µK, `(field, cell)`. Standard deviations serve as variances."""
    with open_columns(path) as table:
        if options.columns:
            columns = picked_fields([*table.columns], options.columns, path)
        else:
            columns = noise_columns([*table.columns], quantity, path)
        first = next(iter(columns.values()))
        held = quantity_in(first) or quantity
        if held != quantity and (held, quantity) != ("standard deviations", "variances"):
            raise other_quantity(path, held, f"its column is {first}")
        units = stated_units(table, columns)
        factors = {field: options.to_microkelvin(units[field], path, held) for field in columns}
        if held == quantity and not names_a_square(first):
            _require_a_square(next(iter(units.values())), options, path, quantity)
        require_fields("".join(columns), fields, path)
        values, frame = read_columns(table, [columns[field] for field in fields], options)
    values *= np.array([factors[field] for field in fields], np.float32)[:, None]
    return values if held == quantity else values * np.abs(values), frame


def _require_a_square(
    stated: str | None, options: MapOptions, path: Path, quantity: Quantity
) -> None:
    """A map of each pixel's rms has the sky's unit, and so have some maps of variances."""
    if stated and measured_in(stated)[1] and not re.search("[2²]", f"{stated} {options.unit}"):
        power = 2 if quantity == "variances" else -2
        raise InputError(
            f"{path} is in {stated}, so it may hold the square root of {quantity}; if so, save its "
            f"square, and if not, give its `unit` to the power of {power}."
        )


def _summed(weights: Array, nside: int, frame: Frame, path: Path | str) -> Array:
    """Weights that add up over a cell, on the Galactic grid of `nside`, and NaN where none is."""
    if np.any(weights < 0):
        raise InputError(
            f"{path} has negative values, so it holds no weights or hit counts; check that it is "
            "the file you meant."
        )
    summed = variance_at(np.nan_to_num(weights), nside, frame) * (nside_of(weights) / nside) ** 4
    return np.where(summed > 0, summed, np.nan)


def _possible(variance: Array, path: Path | str, other_key: str) -> Array:
    if (least := np.sqrt(variance.min())) > T_CMB:
        raise InputError(
            f"{path} gives every pixel over {least * 1e-6:.2g} K of noise, which buries any sky; "
            f"correct its unit or, if it holds the inverse, give it as `{other_key}`."
        )
    return variance


def _completed(variance: Array, mask: Array | None, path: Path | str, what: str) -> Array:
    unknown = np.isnan(variance).any(axis=0)
    if count := np.count_nonzero(unknown if mask is None else unknown & mask):
        raise InputError(
            f"{path} has no positive {what} in {count} kept pixels at nside {nside_of(variance)}; "
            f"mask them, or check that it is a map of each pixel's {what}."
        )
    return np.where(unknown, np.nanmax(variance, axis=1, keepdims=True), variance)
