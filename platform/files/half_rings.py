"""Two half-ring maps, read as their half difference and its spectra."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cmbforge.platform.files.blanks import mark_blanks
from cmbforge.platform.files.columns import require_fields
from cmbforge.platform.files.limits import check_lmax
from cmbforge.platform.files.map_options import NO_OPTIONS, MapOptions
from cmbforge.platform.files.map_sources import MapSource, origin_of
from cmbforge.platform.files.maps import SkyMaps, count_maps, mask_options, read_maps, read_mask
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise.half_rings import noise_spectra
from cmbforge.simulations.sphere.hierarchy import mask_in_frame

_FEWEST_AT_AN_EDGE = 30
_TAPERED = 0.3  # the noise at an edge, against that of the rest


def half_ring_spectra(
    half1: Path | str,
    half2: Path | str,
    fields: Fields,
    lmax: int,
    *,
    mask: Path | str | None = None,
    options: MapOptions = NO_OPTIONS,
) -> dict[str, Array]:
    """N_ℓ in µK² of (d₁ − d₂) / 2, by name ("TT", "EE", "BB"), each `(lmax + 1,)`."""
    check_lmax(lmax)
    difference, kept = half_difference(half1, half2, fields, mask, options)
    require_fields(difference.fields, fields, Path(half1))
    if lmax >= 3 * nside_of(kept):
        raise InputError(
            f"{half1} has nside {nside_of(kept)}, too coarse for noise up to ℓ = {lmax}; give "
            "finer maps or lower lmax."
        )
    return named_spectra(difference, kept, lmax)


def half_difference(
    half1: MapSource,
    half2: MapSource,
    fields: Fields,
    mask: MapSource | None,
    options: MapOptions,
    mask_columns: tuple[str, ...] | None = None,
) -> tuple[SkyMaps, Array]:
    """(d₁ − d₂) / 2, zero where it is masked or unseen and with no mean in T, and where kept.

    Of T, Q and U, the temperature or the polarisation is left out if its columns are empty.
    """
    half1, half2 = origin_of(half1, "the first half"), origin_of(half2, "the second half")
    if count_maps(half1) > 1 or count_maps(half2) > 1:
        raise InputError(f"{half1} or {half2} holds several maps; give one map in each file.")
    first, second = (read_maps(half, fields, options) for half in (half1, half2))
    nside = nside_of(first.maps)
    if (nside, first.frame) != (nside_of(second.maps), second.frame):
        raise InputError(
            f"{half1} (nside {nside}, {first.frame}) and {half2} (nside {nside_of(second.maps)}, "
            f"{second.frame}) are on different grids; give the two halves of one map."
        )
    for half in (first, second):
        mark_blanks(half.maps)
    first.maps[:] -= second.maps
    first.maps[:] /= 2
    del half, second
    mark_blanks(first.maps)  # where both halves were filled alike
    first = _without_empty_fields(first)
    difference = first.maps[0]
    kept = ~np.isnan(difference).any(axis=0)
    edge = np.repeat(~kept.reshape(-1, 4).all(axis=1), 4)
    if mask is not None:
        mask = origin_of(mask, "the mask")
        galactic = read_mask(
            mask, nside, replace(mask_options(mask, options), columns=mask_columns)
        )
        kept &= mask_in_frame(galactic, nside, first.frame)
    np.copyto(difference, 0, where=~kept)
    if not difference.any():
        raise InputError(
            f"{half1} and {half2} differ nowhere on the kept sky; give two different halves."
        )
    if _is_tapered(difference[0], kept, edge & kept):
        raise InputError(
            f"the noise of {half1} and {half2} fades towards their unseen pixels, as under an "
            "apodised mask; give the halves without it, or `cmbforge noise` that mask as --mask."
        )
    if "T" in first.fields:
        offset = difference[0].sum(dtype=np.float64) / np.count_nonzero(kept)
        np.subtract(difference[0], np.float32(offset), out=difference[0], where=kept)
    return first, kept


def _is_tapered(difference: Array, kept: Array, edge: Array) -> bool:
    """A survey is noisiest at its edge, and a map that was apodised is quietest there."""
    if np.count_nonzero(edge) < _FEWEST_AT_AN_EDGE:
        return False
    at_edge, everywhere = (np.median(np.abs(difference[cells])) for cells in (edge, kept))
    return bool(at_edge < _TAPERED * everywhere)


def _without_empty_fields(sky: SkyMaps) -> SkyMaps:
    if sky.fields == "TQU" and np.isnan(sky.maps[0, 1:]).all():
        return replace(sky, maps=sky.maps[:, :1], fields="T")
    if sky.fields == "TQU" and np.isnan(sky.maps[0, 0]).all():
        return replace(sky, maps=sky.maps[:, 1:], fields="QU")
    return sky


def named_spectra(difference: SkyMaps, kept: Array, lmax: int) -> dict[str, Array]:
    """N_ℓ in µK² of what `half_difference` gives, by name ("TT", "EE", "BB")."""
    names = [2 * field for field in HARMONIC_FIELDS[difference.fields]]
    return dict(zip(names, noise_spectra(difference.maps[0], kept, lmax), strict=True))
