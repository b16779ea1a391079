"""The `cmbforge` command."""

import atexit
import gc
import os
import sys

from cmbforge.platform.cli.commands import app
from cmbforge.simulations.errors import InputError


def main() -> None:
    # Idle threads spin by default, which slows a run tenfold when anything else wants a core.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "16")
    # Full collections, over torch's millions of objects, are a quarter of the time to import it.
    gc.set_threshold(5000, 10, 1000)
    atexit.register(gc.freeze)
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"Error: {error.filename}: {error.strerror}; check the path and its permissions.")
