"""The instrument that an experiment describes."""

from dataclasses import replace
from functools import partial

import numpy as np

from cmbforge.platform.assembly.instrument_checks import checked_instrument
from cmbforge.platform.assembly.passbands import build_bands, build_filters
from cmbforge.platform.experiment.instrument import ChannelSettings
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.conform import MapTarget
from cmbforge.platform.files.maps import read_mask
from cmbforge.platform.files.tables import read_beam
from cmbforge.platform.parts.priors import build_priors
from cmbforge.platform.parts.site import Site
from cmbforge.platform.parts.tables import Tables, keep
from cmbforge.simulations.beams import gaussian_beam
from cmbforge.simulations.conventions import Array, cell_count, per_field
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.sphere.masks import cap_mask, galactic_mask
from cmbforge.simulations.sphere.pixel_window import pixel_window

FEWEST_CELLS = 8
NARROW_BEAM = 0.9  # the least b_ℓ at lmax of a beam that stays within about a third of a cell


def build_instrument(experiment: Experiment, tables: Tables) -> Instrument:
    """The channels, the foregrounds and the mask. What is read from files is added to `tables`."""
    settings, sky = experiment.instrument, experiment.sky
    target = _first_split_target(experiment, tables)
    bands, filters = build_bands(experiment, tables), build_filters(experiment, tables)
    filtered = target.transfer * filters
    if sky.traits.has_classes and np.any(filtered != 1):
        raise InputError(
            "Images are made in pixels: remove the beam, any transfer_function and "
            "instrument.pixel_window."
        )
    window = pixel_window(sky.nside, sky.band_limit) if settings.pixel_window else np.ones((2, 1))

    def site(name: str, transfer: Array) -> Site:
        own, known = replace(target, transfer=transfer), [band for band in bands if band]
        return Site(sky.fields, own, known, partial(keep, tables, name))

    channels = tuple(
        Channel(
            per_field(filtered[number], sky.fields),
            channel.noise.build(site(f"noise/{number}", target.transfer[number])),
            build_priors(settings.nuisance.given | channel.nuisance.given),
            per_field(window * filters[number], sky.fields),
            bands[number],
        )
        for number, channel in enumerate(settings.first_split)
    )
    foregrounds = tuple(
        foreground.build(site(f"foregrounds/{number}", filtered))
        for number, foreground in enumerate(settings.foregrounds)
    )
    whole = Instrument(channels, build_preparation(experiment, tables), foregrounds)
    return checked_instrument(whole.split_into(settings.splits))


def build_preparation(experiment: Experiment, tables: Tables) -> Preparation:
    """The last steps, which real maps go through too."""
    settings, fields = experiment.instrument, experiment.sky.fields
    mask = build_mask(experiment, tables)
    return Preparation(fields, mask, settings.remove_dipole, settings.regularising_noise)


def build_mask(experiment: Experiment, tables: Tables) -> Array:
    """True where the sky is kept, `(cell,)`."""
    return keep(tables, "mask", lambda: _mask(experiment)).astype(bool)


def map_target(experiment: Experiment, tables: Tables) -> MapTarget:
    """What a map from outside must be brought to, to stand beside this experiment's.

    It has been through the channel's filter already, so that is no part of the target.
    """
    target, settings = _first_split_target(experiment, tables), experiment.instrument
    pairs = zip(settings.first_split, build_bands(experiment, tables), strict=True)
    named = [
        each.frequency_ghz or (round(band.centre_ghz, 1) if band else None) for each, band in pairs
    ]
    transfer = np.tile(target.transfer, (settings.splits, 1, 1))
    return replace(target, transfer=transfer, frequencies_ghz=tuple(named * settings.splits))


def observed_target(experiment: Experiment, tables: Tables, *, imported: bool) -> MapTarget:
    """What a map must be brought to, for a model of this experiment to read it."""
    settings = experiment.instrument
    has_seen_one = imported or bool(settings.foregrounds) or experiment.sky.traits.has_dipole
    allows_dipole = settings.remove_dipole or has_seen_one
    return replace(map_target(experiment, tables), fills_twice=True, allows_dipole=allows_dipole)


def _first_split_target(experiment: Experiment, tables: Tables) -> MapTarget:
    sky, settings = experiment.sky, experiment.instrument
    channels = settings.first_split
    transfer = keep(
        tables, "transfer", lambda: np.stack([_transfer(c, experiment) for c in channels])
    )
    mask = build_mask(experiment, tables)
    kept = None if mask.all() else mask
    sees_galaxy = bool(settings.foregrounds) and _has_wide_beam(transfer, experiment)
    return MapTarget(sky.nside, sky.band_limit, kept, transfer, settings.pixel_window, sees_galaxy)


def _has_wide_beam(transfer: Array, experiment: Experiment) -> bool:
    """Whether a beam reaches across the mask's edge. If none does, all that the masked Galaxy could
    add to the kept sky is the ringing of the band limit, which no instrument sees."""
    last = transfer[:, 0, -1]
    if experiment.instrument.pixel_window:
        last = last / pixel_window(experiment.sky.nside, experiment.sky.band_limit)[0, -1]
    return bool(last.min() < NARROW_BEAM)


def _mask(experiment: Experiment) -> Array:
    settings, nside = experiment.instrument.mask, experiment.sky.nside
    mask = np.ones(cell_count(nside), dtype=bool)
    if settings.path:
        mask = read_mask(settings.path, nside, settings.options)
    elif settings.fsky:
        mask = cap_mask(nside, settings.fsky)
    elif settings.galactic_cut_deg:
        mask = galactic_mask(nside, settings.galactic_cut_deg)
    return checked_mask(mask)


def checked_mask(mask: Array) -> Array:
    """The same mask, unless it keeps too few cells to learn from."""
    if mask.sum() < FEWEST_CELLS:
        raise InputError(f"The mask keeps only {mask.sum()} cells: keep more sky, or raise nside.")
    return mask


def _transfer(channel: ChannelSettings, experiment: Experiment) -> Array:
    nside, lmax = experiment.sky.nside, experiment.sky.band_limit
    if channel.beam_table:
        beam = read_beam(channel.beam_table.path, lmax, columns=channel.beam_table.columns)
    else:
        beam = gaussian_beam(channel.beam_arcmin, lmax)
    return beam * pixel_window(nside, lmax) if experiment.instrument.pixel_window else beam
