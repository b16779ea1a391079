"""FITS files and their tables."""

import threading
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from cmbforge.platform.files.limits import check_file
from cmbforge.simulations.errors import InputError

_ENDINGS = tuple(end + packed for end in (".fits", ".fit", ".fts") for packed in ("", ".gz"))
_ONE_READER = threading.RLock()  # all threads share the filters on warnings


def is_fits(path: Path) -> bool:
    """Judged by the name alone, which may end in .gz."""
    return path.name.lower().endswith(_ENDINGS)


def is_map_name(name: str) -> bool:
    """Whether a name ends as that of a FITS or .npy file does."""
    return name.lower().endswith((*_ENDINGS, ".npy"))


@contextmanager
def open_tables(path: Path) -> Iterator[Iterator[Any]]:
    """The table extensions of a FITS file, read lazily. A damaged file raises InputError."""
    from astropy.io import fits
    from astropy.utils.exceptions import AstropyWarning

    with explaining_damage(path), _ONE_READER, warnings.catch_warnings():
        warnings.simplefilter("ignore", AstropyWarning)
        with fits.open(path) as extensions:
            yield (hdu for hdu in extensions if type(hdu) in (fits.BinTableHDU, fits.TableHDU))


@contextmanager
def explaining_damage(path: Path) -> Iterator[None]:
    """For as long as a header is in use, since astropy parses each card when it is asked for."""
    from astropy.io.fits import VerifyError

    check_file(path)
    try:
        yield
    except InputError:
        raise
    except PermissionError as error:
        raise InputError(f"{path} may not be read; change its permissions.") from error
    except (OSError, EOFError, KeyError, TypeError, ValueError, zlib.error, VerifyError) as error:
        raise InputError(
            f"{path} is truncated, damaged or not a FITS file; fetch or write it again."
        ) from error
