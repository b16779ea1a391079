"""The `cmbforge` command."""

import sys

from cmbforge.platform.cli.commands import app
from cmbforge.simulations.errors import InputError


def main() -> None:
    try:
        app()
    except InputError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        if error.filename is None:
            raise
        sys.exit(f"Error: {error.filename}: {error.strerror}; check the path and its permissions.")
