"""One attempt under Ray Train."""

import pickle
import re
import signal
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import ray.train
from ray.exceptions import RayActorError
from ray.train.backend import Backend, BackendConfig
from upath import UPath

from cmbforge.platform.runtime.connection import keeping_handler
from cmbforge.platform.runtime.environment import environment
from cmbforge.platform.runtime.process_group import join_process_group
from cmbforge.platform.runtime.scratch import record_reservation, scratch_storage
from cmbforge.platform.runtime.tasks import Parcel
from cmbforge.platform.runtime.teams import Team
from cmbforge.simulations.errors import InputError

if TYPE_CHECKING:
    import torch

type Work = Callable[[torch.device], object]

SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # the wait for each change of state; 2 by default
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",  # there was room a moment ago
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}

# Ray Train gives a worker's exception only as text, so the text ends with the exception, pickled.
CAUSE = "pickled cause: "


class WorkerLostError(RuntimeError):
    """A worker or its node died, or else the workers could not reach each other."""

    def __init__(self, link_error: str = "") -> None:
        super().__init__(link_error)
        self.link_error = link_error
        """What NCCL or Gloo said, if no worker is known to have died."""


class _SharedGpus(Backend):
    share_cuda_visible_devices = True


@dataclass
class _WorkersConnectThemselves(BackendConfig):
    """Stands in for `TorchConfig`, whose rendezvous listens on every network interface."""

    backend: str

    @property
    def backend_cls(self) -> type[Backend]:
        return _SharedGpus


def fit(parcel: Parcel, team: Team, folder: UPath) -> None:
    """Run the parcel's `Work`. Raises `WorkerLostError` where another try may do better."""
    from ray.train.torch import TorchTrainer

    with scratch_storage(folder) as storage, environment(SETTINGS), keeping_handler(signal.SIGINT):
        trainer = TorchTrainer(
            lambda: _work(parcel, team, folder),
            torch_config=_WorkersConnectThemselves("nccl" if team.use_gpu else "gloo"),  # type: ignore[arg-type]
            scaling_config=ray.train.ScalingConfig(
                num_workers=team.workers, use_gpu=team.use_gpu, resources_per_worker=team.resources
            ),
            run_config=ray.train.RunConfig(
                name="attempt",
                # By default it would wait for ever for a team that a lost node left no room for.
                failure_config=ray.train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
                **storage,
            ),
        )
        try:
            trainer.fit()
        except SystemExit:  # on Ctrl-C Ray Train ends its workers, and then exits as if all is well
            raise KeyboardInterrupt from None
        except RayActorError as error:
            raise WorkerLostError from error
        except ray.train.TrainingFailedError as error:
            _raise_cause(error)
            raise


def _raise_cause(error: Exception) -> None:
    causes = [_cause_of(failure) for failure in getattr(error, "worker_failures", {}).values()]
    if failure := getattr(error, "controller_failure", None):
        is_rays_own = type(failure).__module__.startswith("ray.")  # a team that did not start
        causes.append(None if is_rays_own else failure)
    for cause in causes:
        if isinstance(cause, InputError):
            raise cause from None
    if None in causes:
        raise WorkerLostError from error  # and the others' broken links followed from that
    for cause in causes:
        if isinstance(cause, OSError | MemoryError | WorkerLostError):
            raise cause from error


def _cause_of(failure: Exception) -> object:
    """None for a worker that died without a word."""
    found = re.findall(f"{CAUSE}([0-9a-f]+)", str(failure))
    return pickle.loads(bytes.fromhex(found[-1])) if found else None


def _work(parcel: Parcel, team: Team, folder: UPath) -> None:
    from ray.train.torch import get_device

    try:
        if ray.train.get_context().get_world_rank() == 0:
            record_reservation(folder)
        work = parcel.open()
        device = team.take_place(get_device().index or 0)
        if team.workers > 1:
            join_process_group(device)
        work(device)
    except Exception as error:
        raise RuntimeError(CAUSE + pickle.dumps(_explained(error)).hex()) from error


def _explained(error: Exception) -> Exception:
    """What the driver can act on, in classes that it can surely unpickle."""
    import torch

    words = " ".join(str(error).split())
    if isinstance(error, InputError):
        return InputError(str(error))
    if isinstance(error, torch.OutOfMemoryError):
        return InputError("The GPU's memory ran out: run again with a smaller training.batch_size.")
    if isinstance(error, torch.distributed.DistError) or (
        isinstance(error, RuntimeError) and re.search("NCCL|gloo/transport", words)
    ):
        return WorkerLostError(words)  # perhaps a peer's death, seen from here
    if isinstance(error, OSError):
        return OSError(error.errno, error.strerror or words, error.filename)
    return MemoryError() if isinstance(error, MemoryError) else Exception()
