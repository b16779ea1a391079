"""Training curves for TensorBoard: `tensorboard --logdir RUN`."""

import tempfile
from pathlib import Path

from upath import UPath

from cmbforge.platform.folders import write_atomically
from cmbforge.training.history import History

CURVES = ("train_loss", "val_loss", "val_error", "learning_rate")


def write_curves(history: History, folder: UPath, started: float) -> None:
    """The whole file each time, so that a resumed run has one curve, in an object store too."""
    from tensorboardX import SummaryWriter

    with tempfile.TemporaryDirectory() as scratch:
        with SummaryWriter(scratch) as writer:
            for row in history.epochs:
                for name in CURVES:
                    writer.add_scalar(name, row[name], int(row["epoch"]), started + row["seconds"])
        (events,) = Path(scratch).iterdir()
        write_atomically(folder / "events.out.tfevents.0", events.read_bytes(), durable=False)
