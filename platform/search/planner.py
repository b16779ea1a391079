"""Which trial comes next: Optuna's choice, within the budget, kept in the ledger."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import optuna
from optuna.distributions import BaseDistribution
from optuna.trial import TrialState, create_trial

from cmbforge.platform.search.ledger import Ledger, Trial, damaged
from cmbforge.platform.search.space import NETWORK, Point, SearchSpace

DEFAULT_TRIALS = 20
FEWEST_TRIALS = 4  # that must have ended before the sampler's model takes over
TRIALS_IN_A_ROW = 8  # that a budget of time allows for, if none is stopped early
RESERVE = 1.25  # a trial's whole time over that of its training


@dataclass
class Planner:
    """Hands out trials. Raises InputError if the ledger holds one that is outside the space."""

    space: SearchSpace
    ledger: Ledger
    on_change: Callable[[Trial], None]
    clock: float = field(default_factory=time.monotonic)

    def __post_init__(self) -> None:
        if not all(self.space.holds(trial.point) for trial in self.ledger.trials):
            raise damaged(self.ledger.run)
        self.interrupted = [trial for trial in self.ledger.trials if trial.status == "running"]

    @property
    def trial_limit(self) -> int | None:
        """The most trials, or None if only time limits them."""
        search = self.space.base.search
        return search.trials or (None if search.minutes else DEFAULT_TRIALS)

    @property
    def has_work(self) -> bool:
        """Whether a trial was interrupted, or the budget allows another."""
        trials, minutes = self.ledger.trials, self.space.base.search.minutes
        if self.interrupted or not trials:
            return True
        if self.trial_limit and len(trials) >= self.trial_limit:
            return False
        spent = self.ledger.seconds + time.monotonic() - self.clock
        return not minutes or spent / 60 + RESERVE * (self._trial_minutes or 0) <= minutes

    def start(self) -> Trial | None:
        """An interrupted trial, a network's opening, or the sampler's choice; None at the end."""
        if not self.has_work:
            return None
        if self.interrupted:
            return self.interrupted.pop(0)
        openings = [self.space.first, *map(self.space.start_of, self.space.options)]
        tried = [trial.point for trial in self.ledger.trials]
        point = next((point for point in openings if point not in tried), None) or self._suggest()
        self.ledger.trials.append(Trial(len(self.ledger.trials), point, self._trial_minutes))
        self._save()
        return self.ledger.trials[-1]

    def record(self, trial: Trial, news: Mapping[str, Any]) -> None:
        """Set the trial's fields from `news`, and save the ledger."""
        for name, value in news.items():
            setattr(trial, name, value)
        self._save()
        self.on_change(trial)

    @property
    def _trial_minutes(self) -> float | None:
        base = self.space.base
        share = base.search.minutes and base.search.minutes / TRIALS_IN_A_ROW / RESERVE
        return base.training.minutes or share

    def _save(self) -> None:
        now = time.monotonic()
        self.ledger.seconds, self.clock = self.ledger.seconds + now - self.clock, now
        self.ledger.write()

    def _suggest(self) -> Point:
        """From a study made afresh of the ledger, which is thus the only state."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        seed = (self.space.base.seed + 1000 * len(self.ledger.trials)) % 2**32
        sampler = optuna.samplers.TPESampler(n_startup_trials=FEWEST_TRIALS, seed=seed)
        study = optuna.create_study(sampler=sampler)
        ended = [trial for trial in self.ledger.ranked if trial.status != "running"]
        # The sampler uses only the order, in which stopped and failed trials come last.
        for rank, trial in enumerate(ended):
            known = self._distributions(trial.point[NETWORK])
            known = {name: known[name] for name in trial.point}
            study.add_trial(
                create_trial(
                    state=TrialState.COMPLETE, value=rank, params=trial.point, distributions=known
                )
            )
        network = study.ask({NETWORK: self.space.networks}).params[NETWORK]
        study.enqueue_trial({NETWORK: network})
        return dict(study.ask(self._distributions(network)).params)

    def _distributions(self, network: str) -> dict[str, BaseDistribution]:
        return {NETWORK: self.space.networks} | self.space.distributions(network)
