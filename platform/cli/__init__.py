"""The `cmbforge` command."""

import atexit
import errno
import gc
import io
import os
import sys

from cmbforge.platform.cli.commands import app
from cmbforge.simulations.errors import InputError


def main() -> None:
    """Run the command. A user's mistake or a fault of the system ends it with one sentence."""
    # Idle threads spin by default, which slows a run tenfold when anything else wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Full collections, over torch's millions of objects, are a quarter of the time to import it.
    gc.set_threshold(5000, 10, 1000)
    atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):  # results hold σ and ±, whatever the locale
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {_explain(error)}")
    except MemoryError:
        sys.exit(
            "Error: The memory ran out: use fewer --workers, smaller maps or a larger machine."
        )


def _skip_last_collection() -> None:
    """Unless torch's optimiser has loaded Triton, which would then print a page of its leaks."""
    if "triton" not in sys.modules:
        gc.freeze()


def _explain(error: OSError) -> str:
    """One sentence for a fault of the disk, the network or the system."""
    error = getattr(error, "cause", error)  # Ray's wrapper has its worker's traceback for a text
    cause = " ".join(str(error.strerror or error).split()).rstrip(".") or type(error).__name__
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        cure = "free some space and run the command again"
    elif error.filename is not None:
        cure = "check the path and its permissions"
    else:
        cure = "check the disk and the network, and run the command again"
    return f"{error.filename}: {cause}; {cure}." if error.filename else f"{cause}; {cure}."
