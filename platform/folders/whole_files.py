"""Files that are written whole or not at all, and why one could not be written."""

import errno
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from upath import UPath

from cmbforge.simulations.errors import InputError

PARTIAL = ".cmbforge-partial"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
BAD_PLACE = (errno.EROFS, errno.ENAMETOOLONG, errno.ELOOP, errno.EISDIR, errno.ENOTDIR)


def write_whole(path: UPath, data: bytes, *, durable: bool = True) -> None:
    """Write or replace a file, on disk or in a bucket. See `whole_file` for `durable`."""
    if isinstance(path, Path):
        with whole_file(Path(path), durable=durable) as partial:
            partial.write_bytes(data)
    else:
        with explaining_write_errors(path):
            path.fs.pipe_file(path.path, data)  # an object appears only once it is whole


def write_new(path: UPath, data: bytes) -> bool:
    """Write a file and return True, unless its name is taken, even by a write that races this."""
    with explaining_write_errors(path):
        if not isinstance(path, Path):
            return _create_object(path, data)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            Path(path).touch(exist_ok=False)
        except FileExistsError:
            return False
    try:
        write_whole(path, data, durable=False)
    except BaseException:
        path.unlink(missing_ok=True)
        raise
    return True


@contextmanager
def whole_file(path: Path, *, durable: bool = True) -> Iterator[Path]:
    """Give a name to write to, whose file takes the place of `path` if the block ends well.

    A `durable` file also survives a power cut, which one with its own checksum need not.
    """
    partial = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    with explaining_write_errors(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            yield partial
            if durable:
                with partial.open("r+b") as file:
                    os.fsync(file.fileno())
            partial.replace(path)
        except BaseException as error:
            partial.unlink(missing_ok=True)
            if isinstance(error, OSError) and error.errno is None:  # NumPy's short write
                raise OSError(errno.ENOSPC, str(error)) from error
            raise


@contextmanager
def explaining_write_errors(path: Path | UPath) -> Iterator[None]:
    """Turn the errors that a user can cure into InputError. The rest may pass on another try."""
    try:
        yield
    except OSError as error:
        cause = error.strerror or error
        if error.errno in NO_ROOM:
            raise InputError(
                f"There is no room to write {path} ({cause}): free some space and run the command "
                "again, which continues where it stopped."
            ) from None
        unusable = PermissionError | FileExistsError | FileNotFoundError
        if isinstance(error, unusable) or error.errno in BAD_PLACE:
            raise InputError(
                f"{path} cannot be written ({cause}): give an output folder that you may write to."
            ) from None
        raise


def _create_object(path: UPath, data: bytes) -> bool:
    if path.exists():  # not every server honours "create"
        return False
    try:
        path.fs.pipe_file(path.path, data, mode="create")
    except OSError:  # servers differ in how they say that the file is there
        if not path.exists():
            raise
        return bool(path.fs.cat_file(path.path) == data)  # a try whose answer was lost
    return True
