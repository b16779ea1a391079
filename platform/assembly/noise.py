"""The noise models that a channel's settings describe."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import numpy as np

from cmbforge.platform.assembly.inputs import options_of
from cmbforge.platform.experiment.instrument import NoiseSettings
from cmbforge.platform.files.conform import MapTarget
from cmbforge.platform.files.half_rings import half_ring_spectra
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.files.noise_files import read_covariance, read_noise_maps
from cmbforge.platform.files.noise_levels import read_hits, read_inverse_variance, read_variance
from cmbforge.platform.files.tables import read_noise_spectra
from cmbforge.platform.parts.settings import MapFile
from cmbforge.platform.parts.tables import Tables, keep
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.noise import Noise
from cmbforge.simulations.noise.coloured import ColouredNoise, knee_spectrum
from cmbforge.simulations.noise.dense import DenseNoise
from cmbforge.simulations.noise.library import NoiseLibrary
from cmbforge.simulations.noise.white import WhiteNoise, cell_sigma, scan_variance


def build_noise(
    settings: NoiseSettings, fields: Fields, target: MapTarget, tables: Tables, name: str
) -> tuple[Noise, ...]:
    """`name` is the key in `tables` for what is read from a file."""
    nside, lmax = target.nside, target.lmax
    if file := settings.maps:
        maps = keep(tables, name, partial(read_noise_maps, *_located(file), fields, target))
        return (NoiseLibrary(maps),)
    if file := settings.covariance:
        matrix = keep(tables, name, partial(read_covariance, *_located(file), fields, nside))
        return (DenseNoise(matrix, len(fields)),)
    pattern = scan_variance(nside, settings.scan_contrast)
    if settings.spectrum or settings.half_rings:
        spectrum = keep(tables, name, lambda: _spectrum(settings, fields, target))
        # Real noise does not stop at lmax, so the level that all multipoles share is drawn white.
        floor = spectrum[:, 2:].min(axis=1, keepdims=True)
        floor[len(fields) % 2 :] = floor[len(fields) % 2 :].min(initial=np.inf)  # one for Q and U
        white = WhiteNoise(floor * cell_count(nside) / (4 * np.pi) * pattern)
        return white, ColouredNoise((spectrum - floor).clip(0), pattern)

    if file := settings.variance_map or settings.inverse_variance_map:
        read = read_variance if settings.variance_map else read_inverse_variance
        path, options = _located(file)
        variance = keep(tables, name, lambda: read(path, nside, fields, options, target.mask))
        pattern = variance.mean(axis=0) * np.mean(1 / variance.mean(axis=0))
    else:
        if file := settings.hits:
            path, options = _located(file)
            pattern = 1 / keep(tables, name, lambda: read_hits(path, nside, options, target.mask))
        sigma = np.array(settings.sigma or 0) + cell_sigma(np.array(settings.uk_arcmin or 0), nside)
        variance = np.broadcast_to(sigma**2, len(fields))[:, None] * pattern
    if not variance.any():
        return ()
    if not settings.knee:
        return (WhiteNoise(variance),)
    level = 4 * np.pi / cell_count(nside) * np.mean(variance / pattern, axis=1)
    excess = knee_spectrum(level, settings.knee, settings.slope, lmax)
    return WhiteNoise(variance), ColouredNoise(excess, pattern)


def _located(file: MapFile) -> tuple[Path, MapOptions]:
    return Path(file.path), options_of(file)


def _spectrum(settings: NoiseSettings, fields: Fields, target: MapTarget) -> Array:
    read: Mapping[str, Array] = {}
    needed = [2 * field for field in HARMONIC_FIELDS[fields]]
    if table := settings.spectrum:
        read = read_noise_spectra(
            table.path,
            table.kind,
            target.lmax,
            unit=table.unit,
            columns=table.columns,
            needed=needed,
        )
    elif halves := settings.half_rings:
        if options_of(halves[0]) != options_of(halves[1]):
            raise InputError("Give both half_rings files the same settings, but for their paths.")
        first, second = (half.path for half in halves)
        read = half_ring_spectra(first, second, fields, target.lmax, options=options_of(halves[0]))
    return np.stack([read[name] for name in needed])
