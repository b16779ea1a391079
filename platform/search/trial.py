"""One trial, on a worker of Ray Tune: the same job as `cmbforge train`, reporting as it goes."""

import json
import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cmbforge.platform.models.saved import new_estimator
from cmbforge.platform.runs.training_job import TrainingJob
from cmbforge.platform.runtime.progress import following
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.teams import Team
from cmbforge.simulations.errors import InputError

Report = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class TrialJob:
    """A training job on a team of workers, which import the user's `py_modules`."""

    job: TrainingJob
    team: Team
    py_modules: list[Path]

    def __call__(self, report: Report) -> None:
        """Each report has fields of the ledger's `Trial`, and may be the end of the job."""
        job = self.job
        weights = sum(weight.numel() for weight in new_estimator(job.experiment).parameters())
        told: list[float] = []

        def fail(failure: str) -> None:
            report({"status": "failed", "failure": failure, "weights": weights})

        def tell(milestones: list[float], seconds: float) -> None:
            for error in milestones[len(told) :]:
                if not math.isfinite(error):
                    return fail("Training diverged.")
                told.append(error)
                report(
                    {"milestones": [*told], "error": error, "weights": weights, "seconds": seconds}
                )
            return None

        try:
            self._train(tell)
        except InputError as error:
            return fail(str(error))
        history = json.loads(job.folder.history.read_bytes())
        best = min(history["epochs"], key=lambda epoch: epoch["val_loss"])
        outcome = {"error": best["val_error"], "weights": weights, "seconds": history["seconds"]}
        return report({"status": "finished", **outcome})

    def _train(self, tell: Callable[[list[float], float], None]) -> None:
        if self.team.workers == 1:  # here, as Ray Train's start would outlast a small trial
            self.job.run(self.team.take_place(), tell)
            return
        from cmbforge.platform.runtime.train_workers import run_on_train_workers

        folder, may_go_on = self.job.folder, threading.Event()
        may_go_on.set()

        def pass_on(state: dict[str, Any]) -> None:
            """A stopped trial never returns from `tell`, and must not reserve cores again."""
            may_go_on.clear()
            tell(state["milestones"], state["seconds"])
            may_go_on.set()

        with ray_session(py_modules=self.py_modules), following(folder.progress, pass_on):
            run_on_train_workers(
                self.job.run, folder.path, team=self.team, before_retry=may_go_on.wait
            )
