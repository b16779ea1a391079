"""The skies in a user's files and arrays, as a model takes them."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.files.conform import MapTarget, conform_fills
from cmbforge.platform.files.map_options import SAME_BAND, MapOptions
from cmbforge.platform.files.map_sources import (
    MapSource,
    MapSources,
    each_source,
    name_of,
    origin_of,
)
from cmbforge.platform.files.maps import (
    SkyMaps,
    count_maps,
    holds_channels,
    read_channel,
    read_map_batches,
)
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

NamedSkies = tuple[list[str], Array]
"""Maps `(sample, fill, channel × field, cell)`, after the name of each."""


def read_skies(
    sources: MapSources, experiment: Experiment, target: MapTarget, options: MapOptions
) -> Iterator[NamedSkies]:
    """Every sky in the sources, in order, on the target's grid and through its beams and mask.

    For a model of n channels, a sky is an array that stacks them, or n sources in a row.
    """
    for files in _grouped(each_source(sources), experiment, target, options):
        name, count = " + ".join(map(name_of, files)), count_maps(files[0])
        names = (f"{name}[{number}]" if count > 1 else name for number in range(count))
        for maps in read_sky(files, experiment, target, options):
            yield [next(names) for _ in maps], maps


def read_sky(
    sources: Sequence[MapSource], experiment: Experiment, target: MapTarget, options: MapOptions
) -> Iterator[Array]:
    """Batches `(sample, fill, channel × field, cell)` of one source, or one for each channel."""
    files = [
        origin_of(source, f"array {number}" if len(sources) > 1 else "the array")
        for number, source in enumerate(sources, 1)
    ]
    fields, channels = experiment.sky.fields, len(experiment.instrument.all_channels)
    has_bandpass = any(channel.bandpass for channel in experiment.instrument.first_split)
    own = [replace(each, has_bandpass=has_bandpass) for each in options.for_channels(channels)]
    if len(files) == len(set(own)) == 1:
        for batch in read_map_batches(files[0], fields, own[0], channels):
            for channel in range(channels):
                _require_band(batch, channel, experiment, target)
            yield conform_fills(batch, target, blanks=not experiment.sky.traits.has_classes)
        return
    if len(counts := {count_maps(path) for path in files}) > 1:
        raise InputError(
            f"{', '.join(map(str, files))} hold different numbers of maps; give each channel's "
            "maps of the same skies."
        )
    if len(files) == 1:
        readers = [read_channel(files[0], fields, own[n], n, channels) for n in range(channels)]
    else:
        readers = [
            read_map_batches(path, fields, each, batch_size=1)
            for path, each in zip(files, own, strict=True)
        ]
    given = [each.frequency_ghz for each in own]
    if len(set(given)) == 1:  # one frequency for all channels says nothing of their order
        given = [None] * channels
    for _ in range(counts.pop()):
        skies = (
            replace(sky, frequency_ghz=sky.frequency_ghz or frequency)
            for sky, frequency in zip(map(next, readers), given, strict=True)
        )
        yield _stacked(skies, experiment, target, in_order=len(set(own)) > 1)


def _grouped(
    paths: Iterable[MapSource], experiment: Experiment, target: MapTarget, options: MapOptions
) -> Iterator[list[MapSource]]:
    """Each sky's files. A wrong count is found before any map is read."""
    fields, channels = experiment.sky.fields, len(experiment.instrument.all_channels)
    if channels == 1:
        return ([path] for path in paths)
    groups: list[list[MapSource]] = []
    begun: list[MapSource] = []
    for path in paths:
        if not holds_channels(path, fields, options, channels):
            begun.append(path)
            if len(begun) == channels:
                groups.append(begun)
                begun = []
        elif begun:
            break
        else:
            groups.append([path])
    if begun:
        raise InputError(
            f"the model has {channels} channels{_bands(experiment, target)}, and "
            f"{' + '.join(map(name_of, begun))} make only {len(begun)}; give {channels} files in "
            "a row for each sky, or one array that stacks the channels' fields."
        )
    return iter(groups)


def _stacked(
    skies: Iterable[SkyMaps], experiment: Experiment, target: MapTarget, *, in_order: bool
) -> Array:
    """One sky of one-channel maps, each put where its frequency belongs unless `in_order`."""
    placed: dict[int, Array] = {}
    moved = unlabelled = None
    for position, sky in enumerate(skies):
        free = [channel for channel in _channels_for(sky, target) if channel not in placed]
        channel = position if position in free or in_order or not free else free[0]
        moved = moved or (sky if channel != position else None)
        unlabelled = sky if sky.frequency_ghz is None else unlabelled
        if channel not in free or (moved and unlabelled):
            raise _wrong_band(moved or sky, experiment, target)
        _require_band(sky, channel, experiment, target)
        own = replace(target, transfer=target.transfer[channel])
        placed[channel] = conform_fills(sky, own, blanks=not experiment.sky.traits.has_classes)
    return np.concatenate(np.broadcast_arrays(*(placed[n] for n in sorted(placed))), axis=2)


def _channels_for(sky: SkyMaps, target: MapTarget) -> list[int]:
    """The channels nearest to a map's frequency, or all where that cannot be judged."""
    distances = [_distance(sky, frequency) for frequency in target.frequencies_ghz]
    return [channel for channel, distance in enumerate(distances) if distance == min(distances)]


def _require_band(sky: SkyMaps, channel: int, experiment: Experiment, target: MapTarget) -> None:
    """A model of one channel may be given any band, as a clean sky is the same in all."""
    frequencies = target.frequencies_ghz
    if len(frequencies) > 1 and _distance(sky, frequencies[channel]) > SAME_BAND:
        raise _wrong_band(sky, experiment, target)


def _distance(sky: SkyMaps, frequency_ghz: float | None) -> float:
    if sky.frequency_ghz is None or frequency_ghz is None:
        return 0
    return abs(math.log(sky.frequency_ghz / frequency_ghz))


def _wrong_band(sky: SkyMaps, experiment: Experiment, target: MapTarget) -> InputError:
    return InputError(
        f"{sky.source} is at {sky.frequency_ghz:g} GHz, which does not fit its place among the "
        f"model's channels{_bands(experiment, target)}; give each sky's maps, and any "
        "--frequency-ghz, once for each channel and in that order."
    )


def _bands(experiment: Experiment, target: MapTarget) -> str:
    settings = experiment.instrument
    bands = target.frequencies_ghz[: len(settings.first_split)]
    named = [f"{', '.join(f'{band:g}' for band in bands)} GHz"] if all(bands) else []
    if settings.splits > 1:
        named.append(f"in {settings.splits} splits, one after another")
    return f" ({', '.join(named)})" if named else ""
