"""The largest inputs that cmbforge takes. Anything beyond is refused before its data are read."""

from pathlib import Path

from cmbforge.platform.files.map_sources import Origin
from cmbforge.simulations.errors import InputError

MAX_MAP_NSIDE = 8192  # 3.2 GB a field in float32
MAX_EXPERIMENT_NSIDE = 1024
MAX_LMAX = 4096
MAX_EXPERIMENT_BYTES = 1_000_000
MAX_TABLE_BYTES = 100_000_000
MAX_IMAGE_BYTES = 2_000_000_000  # in one file, unpacked
MAX_CLASSES = 1000


def check_file(path: Path, max_bytes: int | None = None) -> None:
    """Refuse a path that is not a file, or a file of more than `max_bytes`."""
    if not path.is_file():
        cause = "is a folder" if path.is_dir() else "does not exist"
        raise InputError(f"{path} {cause}; give the path of a file.")
    size = path.stat().st_size
    if max_bytes is not None and size > max_bytes:
        raise InputError(
            f"{path} has {size / 1e6:.1f} MB, over the limit of {max_bytes / 1e6:g} MB for this "
            "kind of file; check that it is the file you meant."
        )


def check_map_nside(nside: int, path: Origin) -> None:
    """Raise InputError unless `nside` is a power of two up to `MAX_MAP_NSIDE`."""
    if nside > MAX_MAP_NSIDE:
        raise InputError(
            f"{path} has nside {nside}, over the limit of {MAX_MAP_NSIDE}; degrade it first."
        )
    if nside < 1 or nside & (nside - 1):
        raise InputError(
            f"{path} has nside {nside}, which is not a power of two; resample it to one that is."
        )


def check_lmax(lmax: int) -> None:
    """Raise InputError unless `lmax` is from 2 to `MAX_LMAX`."""
    if not 2 <= lmax <= MAX_LMAX:
        raise InputError(f"lmax {lmax} is beyond the limits; choose one from 2 to {MAX_LMAX}.")
