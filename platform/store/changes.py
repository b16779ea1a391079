"""Whether an experiment, with its files as they are now, is the one that a store was made from."""

import numpy as np

from cmbforge.platform.assembly.inputs import content_digest, input_digest
from cmbforge.platform.experiment.own_code import simulation_classes
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.store.checking import damage
from cmbforge.platform.store.reading import ROUNDING, Store
from cmbforge.platform.store.record import Record
from cmbforge.platform.store.source import Source
from cmbforge.simulations.errors import InputError


def require_same_skies(store: Store, source: Source) -> None:
    """A class of the user's may have been edited since, which only its skies can show."""
    names, split = simulation_classes(source.experiment), store.stored("train")
    if source.imported or not names or damage(split, 0):
        return
    before = split.read(0).maps
    now = source.open(dict(store.tables))("train", split.layout.samples(0)).maps
    if not np.allclose(now, before, rtol=0, atol=ROUNDING * np.abs(before).max()):
        raise InputError(
            f"{' or '.join(names)} now draws other skies than {store.path} holds, as its code "
            "has changed or it uses other random numbers than its `rng`: use a new folder, or "
            "delete this one."
        )


def file_digests(experiment: Experiment) -> dict[str, str]:
    """What a store's record keeps of each file, by the key that names it."""
    return {key: content_digest(path) for key, path in experiment.input_paths().items()}


def changes_since(record: Record, experiment: Experiment, sections: tuple[str, ...]) -> list[str]:
    """The settings within `sections` that differ, or else the files whose contents do.

    A file may have moved. It may also be gone from its old place, as the store has what it needs.
    """
    if changes := experiment.differences(record.experiment, sections):
        return changes
    now, before = experiment.input_paths(), record.experiment.input_paths()
    present = {key: path for key, path in now.items() if path.exists() or path != before[key]}
    if record.files is not None:
        changed = [
            key for key, path in present.items() if content_digest(path) != record.files[key]
        ]
        return [f"the contents of {now[key]}" for key in changed]
    # Such a store has one hash for all its files together, and for any imported maps with them.
    if record.imported or present != now:
        return experiment.differences(record.experiment, sections, paths=True)
    return [] if input_digest(experiment) == record.inputs else ["the contents of the input files"]
