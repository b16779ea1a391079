"""The instrument that an experiment describes."""

import math
from dataclasses import replace
from functools import partial

import numpy as np

from cmbforge.platform.assembly.inputs import options_of
from cmbforge.platform.assembly.noise import build_noise
from cmbforge.platform.experiment.instrument import ChannelSettings, ForegroundSettings
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.conform import MapTarget, conform
from cmbforge.platform.files.map_options import SAME_BAND, check_frequency
from cmbforge.platform.files.maps import read_maps, read_mask
from cmbforge.platform.files.tables import read_beam
from cmbforge.platform.parts.tables import Tables, keep
from cmbforge.simulations.conventions import Array, cell_count, per_field
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.galaxy.emission import frequency_scaling
from cmbforge.simulations.galaxy.template import Template
from cmbforge.simulations.instrument.beams import gaussian_beam
from cmbforge.simulations.instrument.observing import Channel, Instrument
from cmbforge.simulations.instrument.preparation import Preparation
from cmbforge.simulations.priors import Priors
from cmbforge.simulations.sphere.masks import cap_mask, galactic_mask
from cmbforge.simulations.sphere.pixel_window import pixel_window

FEWEST_CELLS = 8
NARROW_BEAM = 0.9  # the least b_ℓ at lmax of a beam that stays within about a third of a cell


def build_instrument(experiment: Experiment, tables: Tables) -> Instrument:
    settings, fields = experiment.instrument, experiment.sky.fields
    target = map_target(experiment, tables)
    channels, gains = [], Priors({"gain": settings.calibration} if settings.calibration else {})
    for number, channel in enumerate(settings.all_channels):
        own = replace(target, transfer=target.transfer[number])
        noise = build_noise(channel.noise, fields, own, tables, f"noise/{number}")
        channels.append(Channel(per_field(own.transfer, fields), noise, gains))
    foregrounds = []
    for number, foreground in enumerate(settings.foregrounds):
        read = partial(_template, foreground, experiment, target)
        template = keep(tables, f"foregrounds/{number}", read)
        foregrounds.append(Template(template, foreground.amplitude))
    preparation = build_preparation(experiment, tables)
    return Instrument(tuple(channels), preparation, tuple(foregrounds))


def build_preparation(experiment: Experiment, tables: Tables) -> Preparation:
    settings, fields = experiment.instrument, experiment.sky.fields
    mask = build_mask(experiment, tables)
    return Preparation(fields, mask, settings.remove_dipole, settings.regularising_noise)


def build_mask(experiment: Experiment, tables: Tables) -> Array:
    return keep(tables, "mask", lambda: _mask(experiment)).astype(bool)


def map_target(experiment: Experiment, tables: Tables) -> MapTarget:
    """What a map from outside must be brought to, to stand beside this experiment's."""
    sky, settings = experiment.sky, experiment.instrument
    channels = settings.all_channels
    transfer = keep(
        tables, "transfer", lambda: np.stack([_transfer(c, experiment) for c in channels])
    )
    mask = build_mask(experiment, tables)
    kept = None if mask.all() else mask
    sees_galaxy = bool(settings.foregrounds) and _has_wide_beam(transfer, experiment)
    return MapTarget(sky.nside, sky.band_limit, kept, transfer, settings.pixel_window, sees_galaxy)


def observed_target(experiment: Experiment, tables: Tables, *, imported: bool) -> MapTarget:
    """What a map must be brought to, for a model of this experiment to read it."""
    settings = experiment.instrument
    has_seen_one = imported or bool(settings.foregrounds) or experiment.sky.may_have_dipole
    allows_dipole = settings.remove_dipole or has_seen_one
    return replace(map_target(experiment, tables), fills_twice=True, allows_dipole=allows_dipole)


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
        mask = read_mask(settings.path, nside, options_of(settings))
    elif settings.fsky:
        mask = cap_mask(nside, settings.fsky)
    elif settings.galactic_cut_deg:
        mask = galactic_mask(nside, settings.galactic_cut_deg)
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


def _template(settings: ForegroundSettings, experiment: Experiment, target: MapTarget) -> Array:
    """A foreground at each channel's frequency and through its beam, `(channel × field, cell)`."""
    sky = read_maps(settings.path, experiment.sky.fields, options_of(settings))
    sky = replace(sky, beam_arcmin=sky.beam_arcmin or 0.0)
    stated, given = sky.frequency_ghz, settings.frequency_ghz
    if stated and given and not math.isclose(stated, given, rel_tol=SAME_BAND):
        raise InputError(
            f"The header of {settings.path} says {stated:g} GHz, but its frequency_ghz says "
            f"{given:g}: give the frequency that the template is at, or correct the header."
        )
    if settings.emission == "dust" and (settings.index or 0) < 0:
        raise InputError(
            f"{settings.path} is scaled as dust, whose index is about 1.5, not {settings.index:g}: "
            "for a power law, give it `emission: synchrotron`."
        )
    seen = []
    for channel, transfer in zip(experiment.instrument.all_channels, target.transfer, strict=True):
        assert settings.frequency_ghz and channel.frequency_ghz  # the schema has seen to it
        check_frequency(channel.frequency_ghz)
        frequencies = settings.frequency_ghz, channel.frequency_ghz
        scaling = frequency_scaling(settings.emission, *frequencies, settings.index)
        seen.append(scaling * conform(sky, replace(target, transfer=transfer))[0])
    return np.concatenate(seen)
