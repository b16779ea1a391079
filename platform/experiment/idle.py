"""Settings that are valid, and yet would do nothing where they stand.

They are refused in what a user writes. A store, a run or a model that holds one still opens.
"""

from collections.abc import Iterator

from cmbforge.platform.experiment.instrument import NOISE_KINDS, NoiseSettings
from cmbforge.platform.experiment.schema import Experiment, TrainingSettings
from cmbforge.platform.parts.settings import Section
from cmbforge.simulations.parts import nearest

Idle = Iterator[tuple[str, str]]


def idle_settings(experiment: Experiment) -> dict[str, str]:
    """Each one's dotted key, and why it does nothing, with the cure."""
    return dict([*_of_sky(experiment), *_of_instrument(experiment), *_of_search(experiment)])


def _of_sky(experiment: Experiment) -> Idle:
    sky = experiment.sky
    if sky.spectrum or sky.model in ("peak", "images") or ":" in sky.model:
        kind = "a sky from a table" if sky.spectrum else f"the sky model '{sky.model}'"
        for key in _changed(sky, "cosmology", "lensing", "hold"):
            yield f"sky.{key}", f"for {kind}; remove it."
    if not sky.has_classes and _changed(sky, "images"):
        yield "sky.images", "unless sky.model is images; remove it."


def _of_instrument(experiment: Experiment) -> Idle:
    instrument = experiment.instrument
    for number, channel in enumerate(instrument.all_channels):
        place = f"instrument.channels.{number}" if instrument.channels else "instrument"
        for key, reason in _of_noise(channel.noise):
            yield f"{place}.noise.{key}", reason
    if instrument.mask.path is None:
        for key in _changed(instrument.mask, "ordering", "frame", "columns"):
            yield f"instrument.mask.{key}", "but for a mask's file; give its path, or remove it."
    if instrument.remove_dipole and "T" not in experiment.sky.fields:
        yield "instrument.remove_dipole", "to Q and U; remove it."


def _of_noise(noise: NoiseSettings) -> Idle:
    if all(getattr(noise, kind) is None for kind in NOISE_KINDS):
        for key in _changed(noise, "knee", "slope", "scan_contrast"):
            yield key, "with no level of noise; give sigma or uk_arcmin, or remove it."
    elif "knee" not in noise.model_fields_set and _changed(noise, "slope"):
        yield "slope", "with no knee; give one, or remove it."


def _of_search(experiment: Experiment) -> Idle:
    known = TrainingSettings.model_fields
    for key in experiment.search.training:
        if key not in known:
            yield f"search.training.{key}", f"as training has no such key; {nearest(key, known)}"


def _changed(section: Section, *keys: str) -> list[str]:
    """A run's experiment.yaml spells out every default, so only other values count."""
    fields = type(section).model_fields
    return [key for key in keys if getattr(section, key) != fields[key].default]
