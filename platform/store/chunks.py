"""Zarr v3 chunk files: little-endian values, perhaps through `zstd`, and then their `crc32c`.

They are read and written here because the Zarr library reads a missing chunk as its fill value,
and because this takes one system call and no event loop.
"""

from compression import zstd
from dataclasses import dataclass
from math import prod

import google_crc32c
import numpy as np
from upath import UPath

from cmbforge.platform.folders import is_local
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

CHECKSUM_BYTES = 4
ZSTD_LEVEL = -1  # it drops the runs of zeros under a mask, and wastes no time on the rest


class DamagedChunkError(InputError):
    """A chunk file that is missing or not as it was written."""


@dataclass(frozen=True)
class ChunkedArray:
    """An array that is cut into chunks of `rows` along its first axis alone."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    rows: int
    compressed: bool = False

    @classmethod
    def whole(cls, name: str, shape: tuple[int, ...], dtype: str) -> ChunkedArray:
        """An array in a single chunk."""
        return cls(name, shape, dtype, max(1, shape[0]) if shape else 1)

    @property
    def chunk_shape(self) -> tuple[int, ...]:
        """Of every chunk, the padded last one too."""
        return (self.rows, *self.shape[1:]) if self.shape else ()

    @property
    def chunk_bytes(self) -> int:
        """The size of a chunk's file, unless it is compressed."""
        return prod(self.chunk_shape) * np.dtype(self.dtype).itemsize + CHECKSUM_BYTES

    @property
    def fill_value(self) -> float:
        """What other readers see of a missing chunk: nothing that could pass for data."""
        return {"f": np.nan, "i": -1}.get(np.dtype(self.dtype).kind, 0)

    def key(self, index: int) -> str:
        """The name of a chunk's file within the store."""
        position = (index, *[0] * len(self.shape))[: len(self.shape)]
        return "/".join([self.name, "c", *map(str, position)])

    def encode(self, values: Array) -> bytes:
        """A chunk's file. The last chunk of an array is padded to full size."""
        if values.shape != self.chunk_shape:
            padding = np.full((self.rows - len(values), *self.shape[1:]), self.fill_value)
            values = np.concatenate([values, padding], dtype=self.dtype, casting="unsafe")
        content = np.ascontiguousarray(values, self.dtype).reshape(-1).view(np.uint8)
        if self.compressed:
            content = np.frombuffer(zstd.compress(content.data, ZSTD_LEVEL), np.uint8)
        return b"".join([content.data, _checksum(content)])

    def read(self, root: UPath, index: int = 0) -> Array:
        """A chunk's values, checked and without padding."""
        if 0 in self.shape:
            return np.empty(self.shape, self.dtype)
        path = f"{root.path}/{self.key(index)}"
        try:
            if is_local(root):
                content = np.fromfile(path, np.uint8)
            else:  # with no start, s3fs would first ask for the size, in a request of its own
                content = np.frombuffer(root.fs.cat_file(path, start=0), np.uint8).copy()
        except FileNotFoundError:
            raise self._damaged(root, index, "is missing") from None
        if content.size != self.chunk_bytes and not self.compressed:
            raise self._damaged(root, index, f"has {content.size:,} of {self.chunk_bytes:,} bytes")
        content, checksum = content[:-CHECKSUM_BYTES], content[-CHECKSUM_BYTES:]
        if _checksum(content) != checksum.tobytes():
            raise self._damaged(root, index, "fails its checksum")
        if self.compressed:
            content = np.frombuffer(zstd.decompress(content.data), np.uint8).copy()
        values = content.view(self.dtype).reshape(self.chunk_shape)
        return values[: self.shape[0] - index * self.rows] if self.shape else values

    def _damaged(self, root: UPath, index: int, fault: str) -> DamagedChunkError:
        return DamagedChunkError(
            f"The chunk {self.key(index)} of {root} {fault}: repair it by running the "
            "`cmbforge simulate` (or `import`) that made the store again."
        )


def _checksum(content: Array) -> bytes:
    return int(google_crc32c.value(content)).to_bytes(CHECKSUM_BYTES, "little")
