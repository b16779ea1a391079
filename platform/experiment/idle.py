"""Settings that are valid, and yet would do nothing where they stand.

They are refused in what a user writes. A store, a run or a model that holds one still opens.
"""

from collections.abc import Iterator

from cmbforge.platform.experiment.merging import Settings, value_at
from cmbforge.platform.experiment.schema import Experiment, TrainingSettings
from cmbforge.platform.parts.foregrounds import FOREGROUNDS
from cmbforge.platform.parts.noises import NOISES
from cmbforge.platform.parts.skies import SKIES
from cmbforge.simulations.parts import nearest

Idle = Iterator[tuple[str, str]]


def idle_settings(experiment: Experiment, written: Settings) -> dict[str, str]:
    """Each one's dotted key, and why it does nothing, with the cure.

    `written` is what the experiment was made from, and may hold other parts' keys.
    """
    each = _of_sky(experiment, written), _of_instrument(experiment, written), _of_search(experiment)
    return dict(item for idle in each for item in idle)


def _of_sky(experiment: Experiment, written: Settings) -> Idle:
    for key in SKIES.stray_keys(written["sky"]):
        yield f"sky.{key}", f"for the sky model '{experiment.sky.model}'; remove it."
    for key, reason in experiment.sky.idle():
        yield f"sky.{key}", reason


def _of_instrument(experiment: Experiment, written: Settings) -> Idle:
    instrument = experiment.instrument
    for number, channel in enumerate(instrument.first_split):
        place = f"instrument.channels.{number}.noise" if instrument.channels else "instrument.noise"
        for key in NOISES.stray_keys(value_at(written, place)):
            yield f"{place}.{key}", "for this kind of noise; remove it."
        for key, reason in channel.noise.idle():
            yield f"{place}.{key}", reason
    for number, foreground in enumerate(instrument.foregrounds):
        place = f"instrument.foregrounds.{number}"
        for key in FOREGROUNDS.stray_keys(value_at(written, place)):
            yield f"{place}.{key}", f"for the foreground '{foreground.model}'; remove it."
    if instrument.mask.path is None:
        for key in instrument.mask.changed("ordering", "frame", "columns"):
            yield f"instrument.mask.{key}", "but for a mask's file; give its path, or remove it."
    if instrument.remove_dipole and "T" not in experiment.sky.fields:
        yield "instrument.remove_dipole", "to Q and U; remove it."


def _of_search(experiment: Experiment) -> Idle:
    known = TrainingSettings.model_fields
    for key in experiment.search.training:
        if key not in known:
            yield f"search.training.{key}", f"as training has no such key; {nearest(key, known)}"
