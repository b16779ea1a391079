"""A run's folder: what is in it, and whether a command may continue there."""

import json
from dataclasses import dataclass
from typing import Any

from upath import UPath

from cmbforge.platform.display import Shown, Summary
from cmbforge.platform.experiment.loading import as_recorded, experiment_yaml, validate_experiment
from cmbforge.platform.experiment.own_code import Allowed
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.experiment.yaml_text import parse_yaml
from cmbforge.platform.folders import Location, as_path, claim, write_atomically
from cmbforge.platform.store import Store, open_store
from cmbforge.simulations.errors import InputError

TRAINED_SECTIONS = ("seed", "sky", "instrument", "data", "model", "training")


@dataclass(frozen=True, repr=False)
class RunFolder(Shown):
    """The files of one run, which need not exist yet."""

    path: UPath

    @classmethod
    def at(cls, location: Location) -> RunFolder:
        """From a path or a URL."""
        return cls(as_path(location))

    @property
    def own_store(self) -> UPath:
        """Where `cmbforge run` puts the maps."""
        return self.path / "data.zarr"

    @property
    def summaries(self) -> UPath:
        """Where those go that tasks make of a store's maps. They can be deleted after training."""
        return self.path / "summaries"

    @property
    def model(self) -> UPath:
        """The folder that holds all that `predict` needs."""
        return self.path / "model"

    @property
    def history(self) -> UPath:
        """The `History` of a finished training, as JSON."""
        return self.path / "history.json"

    @property
    def checkpoint(self) -> UPath:
        """The state of an unfinished training."""
        return self.path / "checkpoint.pt"

    @property
    def progress(self) -> UPath:
        """The first worker's latest news, for the driver to show."""
        return self.path / "progress.json"

    @property
    def ledger(self) -> UPath:
        """The record of a search, if the run is one."""
        return self.path / "search.json"

    @property
    def trained(self) -> bool:
        """Whether a whole model has been saved."""
        return (self.model / "model.json").exists()

    @property
    def experiment(self) -> Experiment:
        """The one that is trained here. Raises InputError if the folder is no run."""
        file = self.path / "experiment.yaml"
        if not file.exists():
            raise InputError(f"{self.path} is no run: give the --out of `cmbforge run` or `train`.")
        return validate_experiment(as_recorded(parse_yaml(file.read_bytes(), str(file))))

    def admit(self, experiment: Experiment) -> None:
        """Refuse a stranger's folder, or one in which another experiment has begun to train."""
        claim(self.path, allow=[self.own_store.name])
        if (self.path / "experiment.yaml").exists() and not (self.path / "store.json").exists():
            raise InputError(
                f"{self.path} holds an experiment.yaml that cmbforge did not write, and would "
                "replace: move it, or give another --out."
            )
        if self.ledger.exists():
            raise InputError(
                f"{self.path} holds a search, for `cmbforge tune`: give another --out."
            )
        if self.started and (changes := experiment.differences(self.experiment, TRAINED_SECTIONS)):
            raise InputError(
                f"{self.path} holds a run that differs in {', '.join(changes)}: give another --out."
            )

    def begin(self, experiment: Experiment, store: Store) -> None:
        """`admit` and `record`. Raises InputError if training has begun here on other maps."""
        self.admit(experiment)
        if self.started and not self.was_trained_on(store):
            raise InputError(
                f"{self.path} was trained on other maps than those in {store.path}: "
                "give another --out."
            )
        self.record(experiment, store)

    def record(self, experiment: Experiment, store: Store) -> None:
        """What is trained here, and on which maps."""
        # A store inside the run is named relative to it, so that the folder can be moved.
        place = self.own_store.name if store.path == self.own_store else str(store.path)
        source = {"store": place, "identity": store.identity}
        write_atomically(self.path / "store.json", json.dumps(source, indent=2).encode())
        write_atomically(self.path / "experiment.yaml", experiment_yaml(experiment).encode())

    def was_trained_on(self, store: Store) -> bool:
        """Whether `store` holds the recorded maps, wherever it now lies."""
        return store.identity == self._source["identity"]

    def store(self, allow: Allowed = ()) -> Store:
        """The store that the run was trained on. `allow` is as for `open_store`."""
        place = self._source["store"]
        store = open_store(self.own_store if place == self.own_store.name else place, allow=allow)
        if not self.was_trained_on(store):
            raise InputError(
                f"{store.path} no longer holds the maps that {self.path} was trained on: "
                "name the store to score on with --data."
            )
        return store

    @property
    def started(self) -> bool:
        """Whether there is a model or a checkpoint to lose."""
        return self.trained or self.checkpoint.exists()

    @property
    def _source(self) -> dict[str, str]:
        source = self.read(self.path / "store.json", "store", "identity")
        return {key: str(value) for key, value in source.items()}

    def _shown(self) -> Summary:
        state = "trained" if self.trained else "in training" if self.started else "not trained"
        results = {"model": self.model, "report": self.path / "report.html"}
        rows = [(f"{name}:", str(path)) for name, path in results.items() if path.exists()]
        return f"Run in {self.path}: {state}", rows, []

    def read(self, file: UPath, *keys: str) -> dict[str, Any]:
        """These keys of one of the run's JSON files."""
        try:
            content = json.loads(file.read_bytes())
            return {key: content[key] for key in keys}
        except FileNotFoundError, KeyError, TypeError, ValueError:
            raise InputError(
                f"{file} is missing or damaged: restore it, or train again into a new folder."
            ) from None
