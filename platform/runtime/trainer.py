"""One attempt under Ray Train. Its controller imports this module, so torch is imported late."""

import os
import re
import socket
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import psutil
import ray
import ray.train
from ray.exceptions import RayActorError
from ray.train.backend import Backend, BackendConfig
from ray.train.collective import broadcast_from_rank_zero
from ray.train.v2._internal.exceptions import RayTrainError
from ray.train.v2._internal.execution.scaling_policy import FixedScalingPolicy
from threadpoolctl import threadpool_limits
from upath import UPath

from cmbforge.platform.runtime.gpus import working_gpu
from cmbforge.platform.runtime.local import environment
from cmbforge.platform.runtime.resources import is_private
from cmbforge.platform.runtime.tasks import Parcel
from cmbforge.platform.runtime.train_workers import Team, storage_of
from cmbforge.simulations.errors import InputError

if TYPE_CHECKING:
    import torch

SETTINGS = {
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.25",  # the wait for each change of state; 2 by default
    "RAY_TRAIN_WORKER_GROUP_START_TIMEOUT_S": "300",  # there was room a moment ago
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",
    "RAY_TRAIN_METRICS_ENABLED": "0",
    "RAY_TRAIN_ENABLE_STATE_TRACKING": "0",
    "RAY_CHDIR_TO_TRIAL_DIR": "0",
}

# Each starts a process that spends seconds importing Ray Data. No datasets are passed, and the
# placement group is removed by the controller, or else ends with the session.
UNUSED_CALLBACKS = ("DatasetsCallback", "PlacementGroupCleanerCallback")

ABORT_SECONDS = 20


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


class _WithoutCoordinator(FixedScalingPolicy):
    """Saves a process: a waiting placement group is demand enough for the autoscaler."""

    def after_controller_start(self, train_run_context: Any) -> None:
        pass

    def _maybe_send_resource_request(self) -> None:
        pass


def fit(parcel: Parcel, team: Team, scratch: UPath) -> None:
    from ray.train.torch import TorchTrainer

    controllers: list[Any] = []

    class LeanTrainer(TorchTrainer):
        def _initialize_and_run_controller(self, **parts: Any) -> Any:
            parts["scaling_policy"] = _WithoutCoordinator(parts["scaling_policy"].scaling_config)
            parts["callbacks"] = [
                call for call in parts["callbacks"] if type(call).__name__ not in UNUSED_CALLBACKS
            ]
            return super()._initialize_and_run_controller(**parts)  # type: ignore[misc]

        def _register_sigint_handler(self, controller: Any) -> None:
            """Ray Train's handler would turn Ctrl-C into success, and stay on afterwards."""
            controllers.append(controller)

    trainer = LeanTrainer(
        lambda: _work(parcel, team),
        torch_config=_WorkersConnectThemselves("nccl" if team.use_gpu else "gloo"),  # type: ignore[arg-type]
        scaling_config=ray.train.ScalingConfig(
            num_workers=team.workers, use_gpu=team.use_gpu, resources_per_worker=team.resources
        ),
        run_config=ray.train.RunConfig(
            name="attempt",
            # By default it would wait for ever for a team that a lost node has left no room for.
            failure_config=ray.train.FailureConfig(controller_failure_limit=0),  # type: ignore[call-arg]
            **storage_of(scratch),
        ),
    )
    try:
        with environment(SETTINGS):
            trainer.fit()
    except RayActorError as error:
        raise WorkerLostError from error
    except ray.train.TrainingFailedError as error:
        _raise_cause(error)
        raise
    finally:
        for controller in controllers:
            _stop(controller)


def _stop(controller: Any) -> None:
    """Merely killed, it would leave its workers' cores reserved for as long as the session."""
    try:
        ray.wait([controller.abort.remote()], timeout=ABORT_SECONDS)
    finally:
        ray.kill(controller)  # and with it, its workers


def _raise_cause(error: Exception) -> None:
    failures = list(getattr(error, "worker_failures", {}).values())
    failures.append(getattr(error, "controller_failure", None))
    failures = [getattr(failure, "_base_exc", failure) for failure in failures]
    for failure in failures:
        if isinstance(failure, InputError):
            raise InputError(str(failure)) from None
    if any(isinstance(failure, RayTrainError) for failure in failures):
        raise WorkerLostError from error  # and the others' broken links followed from that
    for failure in failures:
        if isinstance(failure, OSError | MemoryError | WorkerLostError):
            raise failure from error


def _work(parcel: Parcel, team: Team) -> None:
    import torch
    from ray.train.torch import get_device

    function, config = parcel.open()
    threadpool_limits(max(1, team.cores))
    torch.set_num_threads(max(1, team.cores))
    device = working_gpu(get_device().index or 0) if team.use_gpu else torch.device("cpu")
    try:
        if team.workers > 1:
            _join_process_group(device)
        function(config, device)
    except torch.OutOfMemoryError:
        raise InputError(
            "The GPU's memory ran out: run again with a smaller training.batch_size."
        ) from None
    except RuntimeError as error:
        words = " ".join(str(error).split())
        if isinstance(error, torch.distributed.DistError) or re.search(
            "NCCL|gloo/transport", words
        ):
            raise WorkerLostError(words) from error  # perhaps a peer's death, seen from here
        raise


def _join_process_group(device: torch.device) -> None:
    """Connect over the interface that Ray uses, which in a private Ray is loopback."""
    from torch.distributed import FileStore, TCPStore, init_process_group  # type: ignore[attr-defined]

    context = ray.train.get_context()
    rank, size = context.get_world_rank(), context.get_world_size()
    host = ray.util.get_node_ip_address()
    interface = _interface_of(host)
    store: FileStore | TCPStore
    if is_private():
        os.environ["GLOO_SOCKET_IFNAME"] = os.environ["NCCL_SOCKET_IFNAME"] = interface or "lo"
        # A file, since torch's TCP store asks the name server about even a loopback address.
        path = Path(ray.get_runtime_context().get_temp_dir(), f"rendezvous-{uuid.uuid4().hex}")
        store = FileStore(broadcast_from_rank_zero(str(path)), size)
    else:
        if interface:
            os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        listener = socket.create_server((host, 0), family=family) if rank == 0 else None
        host, port = broadcast_from_rank_zero(listener.getsockname()[:2] if listener else None)
        descriptor = listener.detach() if listener else None
        store = TCPStore(host, port, size, rank == 0, master_listen_fd=descriptor)
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
    init_process_group(backend, store=store, rank=rank, world_size=size)


def _interface_of(host: str) -> str | None:
    """Left alone, Gloo uses whatever the machine's name resolves to."""
    host = "127.0.0.1" if host.startswith("127.") else host
    for name, addresses in psutil.net_if_addrs().items():
        if any(address.address == host for address in addresses):
            return str(name)
    return None
