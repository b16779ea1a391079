"""One trial, on a worker of Ray Tune: the same job as `cmbforge train`, reporting as it goes."""

import json
import math
import threading
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cmbforge.platform.folders import peek
from cmbforge.platform.models.saved import new_estimator
from cmbforge.platform.runs.training_job import TrainingJob
from cmbforge.platform.runtime.gpus import working_gpu
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.train_workers import POLL_SECONDS, Team, run_on_train_workers
from cmbforge.simulations.errors import InputError

if TYPE_CHECKING:
    from pathlib import Path

Report = Callable[[dict[str, Any]], None]


@dataclass(frozen=True)
class TrialJob:
    job: TrainingJob
    team: Team
    py_modules: list[Path]

    def __call__(self, report: Report) -> None:
        """Each report has fields of the ledger's `Trial`, and ends the job if ASHA stops it."""
        job = self.job
        weights = sum(weight.numel() for weight in new_estimator(job.experiment).parameters())
        told: list[float] = []

        def tell(milestones: list[float], seconds: float) -> None:
            for error in milestones[len(told) :]:
                if not math.isfinite(error):
                    raise InputError("Training diverged.")
                told.append(error)
                report(
                    {"milestones": [*told], "error": error, "weights": weights, "seconds": seconds}
                )

        try:
            (self._alone if self.team.workers == 1 else self._with_workers)(tell)
        except InputError as error:
            return report({"status": "failed", "failure": str(error), "weights": weights})
        history = json.loads(job.folder.history.read_bytes())
        best = min(history["epochs"], key=lambda epoch: epoch["val_loss"])
        outcome = {"error": best["val_error"], "weights": weights, "seconds": history["seconds"]}
        return report({"status": "finished", **outcome})

    def _alone(self, tell: Callable[[list[float], float], None]) -> None:
        """In this process: starting Ray Train would take longer than a small trial."""
        import torch
        from threadpoolctl import threadpool_limits

        threadpool_limits(self.team.cores)
        torch.set_num_threads(self.team.cores)
        self.job.run(working_gpu(0) if self.team.use_gpu else torch.device("cpu"), tell)

    def _with_workers(self, tell: Callable[[list[float], float], None]) -> None:
        """Under Ray Train, whose workers end with this process if the trial is stopped."""
        folder, done = self.job.folder, Future[None]()

        def train() -> None:
            try:
                with ray_session(py_modules=self.py_modules):
                    run_on_train_workers(
                        TrainingJob.run,
                        self.job,
                        workers=None,
                        storage=folder.path,
                        poll=lambda: None,
                        team=self.team,
                    )
                done.set_result(None)
            except BaseException as error:  # noqa: BLE001  (raised again in the trial's thread)
                done.set_exception(error)

        folder.progress.unlink(missing_ok=True)
        threading.Thread(target=train, daemon=True).start()
        while not wait([done], POLL_SECONDS).done:
            if state := peek(folder.progress):
                tell(state["milestones"], state["seconds"])
        done.result()
