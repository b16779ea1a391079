"""Trials under Ray Tune, with ASHA to stop those that fall behind."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass
from io import StringIO
from types import SimpleNamespace
from typing import Any, Protocol

from ray import tune
from ray.tune.schedulers import ASHAScheduler
from ray.tune.search import Searcher
from upath import UPath

from cmbforge.platform.runtime.environment import environment
from cmbforge.platform.runtime.scratch import clear_scratch, scratch_storage
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.tasks import Parcel
from cmbforge.platform.runtime.teams import Team

MILESTONES = (1 / 4, 1 / 2)
"""The fractions of its training at which a trial must be in the better half to go on."""

SETTINGS = {
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING": "1",
    "TUNE_GLOBAL_CHECKPOINT_S": "1000000",  # the ledger is the record
    "TUNE_MAX_PENDING_TRIALS_PG": "1000",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}

News = Mapping[str, Any]
"""From a trial: its `milestones` so far, or its `status`, which ends it."""


@dataclass(frozen=True)
class Task:
    """One trial, as Ray Tune sees it."""

    run: Callable[[Callable[[dict[str, Any]], None]], None]
    """Called on a worker, with the function that sends news."""
    record: Callable[[News], None]
    """Called here with the news, and with the status of a trial that is stopped or dies."""
    folder: UPath


class Tasks(Protocol):
    """The trials of a search."""

    def __call__(self) -> Task | None:
        """The next one, asked for only when there is room to run it. None ends the search."""


def run_trials(
    tasks: Tasks, team: Team, at_once: int, earlier: Iterable[Sequence[float]], folder: UPath
) -> None:
    """`earlier` has the milestones of trials that have ended, which new ones are judged against."""
    scheduler = ASHAScheduler("stage", "score", "min", 2 ** len(MILESTONES), reduction_factor=2)
    for number, milestones in enumerate(earlier):
        trial: Any = SimpleNamespace(trial_id=f"earlier-{number}")
        scheduler.on_trial_add(None, trial)  # type: ignore[arg-type]
        for count in range(len(milestones)):
            scheduler.on_trial_result(None, trial, _result({"milestones": milestones[: count + 1]}))  # type: ignore[arg-type]
    alone = team.workers == 1
    # A trial of several workers only waits for them, and must not hold a core that they need.
    resources = {"CPU": team.cores, "GPU": float(team.use_gpu)} if alone else {"memory": 1.0}
    with (
        scratch_storage(folder) as storage,
        environment(SETTINGS),
        redirect_stdout(StringIO()),  # Ray Tune prints a banner however quiet it is told to be
    ):
        tune.Tuner(
            tune.with_resources(_work, tune.PlacementGroupFactory([resources])),
            tune_config=tune.TuneConfig(
                search_alg=_Source(tasks, at_once),
                scheduler=scheduler,
                num_samples=-1,
                reuse_actors=alone,
            ),
            run_config=tune.RunConfig(
                "search",
                **storage,
                stop=lambda _, result: "status" in result["news"][0],
                # Once more from its checkpoint, as its node may have been taken away.
                failure_config=tune.FailureConfig(max_failures=1),
                verbose=0,
            ),
        ).fit()


def _work(config: dict[str, Any]) -> None:
    config["parcel"].open()(lambda news: tune.report(_result(news)))


def _result(news: News) -> dict[str, Any]:
    if "milestones" not in news:
        return {"news": [news]}  # in a list, which Ray Tune does not flatten
    stage = 2 ** (len(news["milestones"]) - 1)
    return {"news": [news], "stage": stage, "score": news["milestones"][-1]}


class _Source(Searcher):
    def __init__(self, tasks: Tasks, at_once: int) -> None:
        super().__init__("score", "min")
        self.tasks, self.at_once = tasks, at_once
        self.running: dict[str, Task] = {}

    def suggest(self, trial_id: str) -> Any:
        if len(self.running) >= self.at_once:
            return None
        if (task := self.tasks()) is None:
            return Searcher.FINISHED
        self.running[trial_id] = task
        with ray_session() as session:
            return {"parcel": Parcel.of(task.run, session)}

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.running[trial_id].record(result["news"][0])

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        task = self.running.pop(trial_id)
        clear_scratch(task.folder)
        if error or not result:
            task.record({"status": "failed", "failure": "It crashed, or ran out of memory."})
        else:
            task.record({"status": "stopped", **result["news"][0]})

    def save(self, checkpoint_path: str) -> None:
        raise NotImplementedError  # which Ray Tune takes to mean that there is nothing to save
