"""Maps as read, brought to the grid, frame, beam and mask that a model was trained on."""

from dataclasses import dataclass

import numpy as np

from cmbforge.platform.files.blanks import mark_blanks
from cmbforge.platform.files.map_options import setting
from cmbforge.platform.files.maps import SkyMaps
from cmbforge.simulations.beams import gaussian_beam
from cmbforge.simulations.conventions import Array, nside_of
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.resample import SAME_BEAM, resample
from cmbforge.simulations.sphere.hierarchy import mask_in_frame

_MOST_SHARPENING = 1.01
_LIKE_GAUSSIAN = 0.05


@dataclass(frozen=True)
class MapTarget:
    """What a model expects.

    `transfer` is its beam, times its pixel window if `pixel_window`, for temperature and
    polarisation: `(2, lmax + 1)`, or `(channel, 2, lmax + 1)`.
    """

    nside: int
    lmax: int
    mask: Array | None
    transfer: Array
    pixel_window: bool
    reads_under_mask: bool = False
    """Whether the model knows the Galaxy, and how its beams smooth that into the kept sky."""
    fills_twice: bool = False
    allows_dipole: bool = True
    """Whether the model removes T's monopole and dipole, or has seen maps with them."""
    frequencies_ghz: tuple[float | None, ...] = ()
    """Each channel's name in GHz, or else the centre of its bandpass, if it has either."""


def conform(sky: SkyMaps, target: MapTarget, *, blanks: bool = False) -> Array:
    """Float32 `(sample, field, cell)` at the target's nside, Galactic, zero where its mask cuts.

    Unless the target `reads_under_mask`, nothing bright there reaches the result. A map at the
    target's nside with no stated beam is taken to have the target's. With `blanks`, as for an
    observed sky but not for a template or an image, a stretch of zeros counts as unseen.
    """
    return conform_fills(sky, target, blanks=blanks)[:, 0]


def conform_fills(sky: SkyMaps, target: MapTarget, *, blanks: bool = False) -> Array:
    """`conform` as `(sample, fill, field, cell)`: two where the target asks and there are gaps."""
    nside = nside_of(sky.maps)
    if nside < target.nside:
        raise InputError(
            f"{sky.source} has nside {nside}, coarser than the model's {target.nside}; give a map "
            f"of nside {target.nside} or more, or train a model at nside {nside}."
        )
    change = _change_of_beam(sky, target)
    kept = None if target.mask is None else mask_in_frame(target.mask, nside, sky.frame)
    if blanks:
        mark_blanks(sky.maps, None if target.reads_under_mask else kept)
    _refuse_unseen(sky, kept)
    if target.reads_under_mask:
        kept = np.asarray(~np.isnan(sky.maps).any(axis=(0, 1)))
    maps = sky.maps[:, None]
    if nside > target.nside or sky.frame != "galactic" or np.abs(change - 1).max() > SAME_BEAM:
        if target.lmax >= 3 * nside:
            raise InputError(
                f"{sky.source} needs resampling, but at nside {nside} it does not resolve the "
                f"model's lmax {target.lmax}; give a finer map, or one made like the model's."
            )
        maps = _resample_each(sky, kept, change, target)
    if target.mask is not None:
        maps = np.where(target.mask, maps, 0)
    return maps.astype(np.float32, copy=False)


def _change_of_beam(sky: SkyMaps, target: MapTarget) -> Array:
    """The target's transfer over the map's, `(channel, 2, lmax + 1)`, less a finer map's window."""
    transfer = target.transfer.reshape(-1, 2, target.lmax + 1)
    finer = nside_of(sky.maps) > target.nside
    if sky.beam_arcmin is None and sky.beam_table is None:
        if finer:
            raise InputError(
                f"{sky.source} is finer than the model's nside {target.nside} and its beam is "
                f"unknown; give its FWHM with {setting('beam_arcmin')}."
            )
        return np.ones_like(transfer)

    from cmbforge.simulations.sphere.pixel_window import pixel_window

    beam = own_beam(sky, target.lmax)
    window = pixel_window(target.nside, target.lmax) if target.pixel_window else np.ones_like(beam)
    # Polarisation has no ℓ < 2, where conventions for its windows differ.
    if np.any((transfer > _MOST_SHARPENING * beam * window)[..., 2:] & (window[:, 2:] > 0)):
        stated = f"of {sky.beam_arcmin:g}′" if sky.beam_arcmin else "in its file"
        raise InputError(
            f"{sky.source} has a beam {stated}, wider than the model's; give a sharper map, or "
            "train a model with that beam."
        )
    own = beam if finer else beam * window
    change: Array = np.divide(transfer, own, out=np.ones_like(transfer), where=own != 0)
    change[:, 1, :2] = 1
    return change


def own_beam(sky: SkyMaps, lmax: int) -> Array:
    """The Gaussian of the stated FWHM, unless the file's table shows a beam of another shape."""
    gaussian = gaussian_beam(sky.beam_arcmin or 0, lmax)
    if sky.beam_table is None:
        return gaussian
    table = sky.beam_table.read(lmax)
    if not sky.beam_arcmin:
        return table
    difference = np.abs(table - gaussian)[0].max()
    if difference > _LIKE_GAUSSIAN:
        raise InputError(
            f"the table of b_ℓ in {sky.source} is no beam of {sky.beam_arcmin:g}′; leave "
            f"{setting('beam_arcmin')} out or, if the map was smoothed since, remove the table."
        )
    return gaussian if difference < SAME_BEAM else table


def _refuse_unseen(sky: SkyMaps, kept: Array | None) -> None:
    unseen = np.isnan(sky.maps).any(axis=(0, 1))
    if count := np.count_nonzero(unseen if kept is None else unseen & kept):
        raise InputError(
            f"{sky.source} has {count} unseen pixels (UNSEEN, NaN, zeros or one repeated value) "
            "where the model keeps the sky; give the unmasked map, or train a model with a mask "
            "that covers them."
        )


def _resample_each(sky: SkyMaps, kept: Array | None, change: Array, target: MapTarget) -> Array:
    channels = sky.maps.reshape(len(sky.maps), -1, len(sky.fields), sky.maps.shape[-1])
    changes = np.broadcast_to(change, (channels.shape[1], *change.shape[1:]))
    fill = {"twice": target.fills_twice, "dipole": target.allows_dipole}
    resampled = [
        resample(maps, kept, sky.frame, change, target.nside, **fill)
        for sample in channels
        for maps, change in zip(sample, changes, strict=True)
    ]
    by_fill = np.stack(np.broadcast_arrays(*resampled), axis=1)
    return by_fill.reshape(len(by_fill), *sky.maps.shape[:2], -1).swapaxes(0, 1)
