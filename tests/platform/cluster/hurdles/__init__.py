"""A sky and a network that say where they run, and stand still where a test wants a fault.

At the place PLACE, a process takes the file `hold-PLACE` away, if there is one, leaves its host and
pid in `held-PLACE`, and waits until that file is gone.
"""

import os
import socket
import sys
import time
from pathlib import Path

from cmbforge.simulations.skies.peak import PeakSky

CONTROL = Path("/tmp/shared/control")


def reach(place):
    host = socket.gethostname()
    with (CONTROL / f"log-{host}").open("a") as log:
        log.write(f"{place}\n")
    for name in (place, f"{place.partition('_')[0]}_on_{host}"):
        held = CONTROL / f"held-{name}"
        try:
            (CONTROL / f"hold-{name}").rename(held)
        except FileNotFoundError:
            continue
        held.write_text(f"{host} {os.getpid()}\n")
        while held.exists():
            time.sleep(0.05)


class Sky(PeakSky):
    def draw(self, parameters, ids, *, rng):
        if Path(sys.argv[0]).name != "cmbforge":  # the driver draws only to try the class
            reach(f"sky_{ids[0]}")
        return super().draw(parameters, ids, rng=rng)
