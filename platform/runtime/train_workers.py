"""A training function on Ray Train's workers, begun again when one of them is lost."""

from collections.abc import Callable

from upath import UPath

from cmbforge.platform.runtime.gpus import gpus_work
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.runtime.resources import lost_node_count
from cmbforge.platform.runtime.scratch import clear_scratch
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.tasks import Parcel, require_shared
from cmbforge.platform.runtime.teams import Team, await_team
from cmbforge.platform.runtime.trainer import Work, WorkerLostError, fit
from cmbforge.simulations.errors import InputError

ATTEMPTS = 4


def run_on_train_workers(
    work: Work,
    folder: UPath,
    *,
    workers: int | None = None,
    team: Team | None = None,
    before_retry: Callable[[], object] = lambda: None,
) -> None:
    """Call `work(device)` on each of Ray Train's workers, and wait for them all.

    Several workers find torch's default process group ready. If one dies, all start again, so
    `work` should resume from checkpoints of its own; an exception in it ends the run. `folder`
    is one of ours that all nodes see, and is left as it was. Unless `team` is given, one of
    `workers` is planned for each attempt.
    """
    with ray_session(workers=workers) as session:
        use_gpus = team.use_gpu if team else gpus_work()
        parcel = Parcel.of(work, session)
        losses: list[WorkerLostError] = []
        lost_before = lost_node_count()
        clear_scratch(folder)  # of a trial that crashed, and whose cores are needed
        while True:
            present = await_team(workers, use_gpus, team)
            pre_empted = lost_node_count() - lost_before  # which is no fault of the workers
            if len(losses) - pre_empted >= ATTEMPTS:
                break
            require_shared(folder)
            try:
                fit(parcel, present, folder)
            except WorkerLostError as loss:
                before_retry()
                losses.append(loss)
                words = f" ({loss.link_error})" if loss.link_error else ""
                note(f"A training worker was lost{words}: going back to the last checkpoint.")
            else:
                return
    if all(loss.link_error for loss in losses[-ATTEMPTS:]):
        raise InputError(
            f"Training workers lost touch {ATTEMPTS} times ({losses[-1].link_error}): "
            "mend the links between their GPUs or nodes, or run again with --workers 1."
        )
    raise InputError(
        f"Training workers died {ATTEMPTS} times, most likely for lack of memory: run again with "
        "fewer --workers or a smaller training.batch_size."
    )
