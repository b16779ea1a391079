"""A script that clears up after a driver that was killed outright: `watchdog.py FOLDER PID...`.

Ray's servers and workers end with the driver, but its agents stay a minute, and its files for good.
"""

import shutil
import sys
from contextlib import suppress

import psutil


def clear_up_when_input_ends(folder: str, pids: list[int]) -> None:
    processes = []
    for pid in pids:
        with suppress(psutil.Error):
            processes.append(psutil.Process(pid))  # which is never mistaken for a later one
    sys.stdin.read()
    for process in processes:
        with suppress(psutil.Error):
            process.kill()
    shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    clear_up_when_input_ends(sys.argv[1], [int(pid) for pid in sys.argv[2:]])
