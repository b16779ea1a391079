"""Samples kept in a scratch file, so that a network's fixed stage runs once and memory is flat."""

import tempfile
import threading
from collections.abc import Iterable

import numpy as np

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.samples import Samples
from cmbforge.training.data.streams import joined

CHUNK_BYTES = 2**21


class Spool:
    """The file has no name, so it vanishes however the process ends. TMPDIR says where it is."""

    def __init__(self, parts: Iterable[Samples]) -> None:
        self.sizes: list[int] = []
        self._places: list[tuple[int, list[str]]] = []
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        self._lock = threading.Lock()
        for samples in joined(parts, CHUNK_BYTES):
            self._append(samples)

    def read(self, index: int) -> Samples:
        """The chunk of that number. Threads may call it at once."""
        offset, names = self._places[index]
        with self._lock:
            self._file.seek(offset)
            return Samples(**{name: np.load(self._file) for name in names})

    def close(self) -> None:
        """Give the disk space back."""
        self._file.close()

    def _append(self, samples: Samples) -> None:
        arrays = {name: array for name, array in vars(samples).items() if array is not None}
        self.sizes.append(len(samples.maps))
        self._places.append((self._file.tell(), list(arrays)))
        for array in arrays.values():
            try:
                np.save(self._file, array)
            except OSError as error:
                raise InputError(
                    f"The scratch file in {tempfile.gettempdir()} cannot grow ({error}): "
                    "set TMPDIR to a larger disk."
                ) from None
