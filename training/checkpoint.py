"""The state of an unfinished training, as bytes that hold tensors and numbers and never code."""

import io
import zipfile
from dataclasses import asdict, dataclass
from functools import cached_property

import torch
from torch import Tensor, nn

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import Chunks
from cmbforge.training.data.streams import first_samples
from cmbforge.training.history import History

Weights = dict[str, Tensor]


@dataclass
class Checkpoints:
    """Saves and restores one training of `model` on the maps `train`."""

    model: nn.Module
    optimiser: torch.optim.Optimizer
    train: Chunks
    device: torch.device

    @cached_property
    def _maps_mark(self) -> Tensor:
        """Tells the same network on other maps, and is blind to another machine's rounding."""
        (first,) = first_samples(self.train, 1)
        mark = [sum(self.train.sizes), first.maps.std(), *first.parameters[0]]
        return torch.tensor([float(value) for value in mark])

    def save(self, history: History, best: Weights) -> bytes:
        """The present state, with the `best` weights so far."""
        state = {
            "model": self.model.state_dict(),
            "optimiser": self.optimiser.state_dict(),
            "history": asdict(history),
            "best": best,
            "random": torch.get_rng_state(),
            "maps": self._maps_mark,
        }
        if self.device.type == "cuda":  # dropout draws from the GPU's own generator
            state["gpu_random"] = torch.cuda.get_rng_state(self.device)
        buffer = io.BytesIO()
        torch.save(state, buffer)
        return buffer.getvalue()

    def restore(self, checkpoint: bytes, *, random: bool) -> tuple[History, Weights]:
        """Set the model, the optimiser and, if `random`, torch's generator. Return the rest.

        Raises InputError for bytes that are damaged or that another training saved.
        """
        mark = self._maps_mark
        try:
            with zipfile.ZipFile(io.BytesIO(checkpoint)) as archive:
                if damaged := archive.testzip():  # torch itself reads past a bad checksum
                    raise zipfile.BadZipFile(damaged)
            state = torch.load(io.BytesIO(checkpoint), "cpu", weights_only=True)
            torch.testing.assert_close(state.get("maps", mark), mark, rtol=1e-3, atol=0)
            if state["best"]:
                self.model.load_state_dict(state["best"])
            self.model.load_state_dict(state["model"])
            self.optimiser.load_state_dict(state["optimiser"])
            if random:
                torch.set_rng_state(state["random"])
                if self.device.type == "cuda" and "gpu_random" in state:
                    torch.cuda.set_rng_state(state["gpu_random"], self.device)
            return History(**state["history"]), state["best"]
        except MemoryError, torch.OutOfMemoryError:
            raise
        except Exception as error:
            raise InputError(
                "The checkpoint is damaged, or was not saved by this network on these maps: move "
                "checkpoint.pt out of the run's folder, and training starts afresh."
            ) from error
