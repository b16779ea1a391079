"""A private Ray on this machine: it listens on loopback alone, needs a token and contacts nothing.

`_settings_read_again` is the project's only use of Ray's internals. Joining a cluster needs none.
"""

import logging
import os
import secrets
import site
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager
from pathlib import Path

import ray

from cmbforge.platform.runtime.cores import local_cores
from cmbforge.platform.runtime.environment import environment
from cmbforge.platform.runtime.resources import LAUNCHER_FILE
from cmbforge.platform.runtime.watchdog import FOLDER_VARIABLE, end_processes_of

OBJECT_STORE_BYTES = 200 * 2**20  # maps never pass through it
MAX_TEMPORARY_PATH = 18  # Ray's sockets lie deep below it, and a socket's path has 107 bytes
HOME_MODULE = "_cmbforge_home"

GUARANTEES = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback alone
    "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "",  # or Ray may report that it sends no reports
    # There is no dashboard, and Ray Train would send the token to whoever has its usual port.
    "RAY_API_SERVER_ADDRESS": "no-dashboard://here",  # refused before any look-up
}

SERVER_SETTINGS = {
    "RAY_preload_python_modules": HOME_MODULE,
    "RAY_enable_metrics_collection": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other busy program slows a run twelvefold
    # A killed driver takes the raylet with it, and workers follow as soon as they notice.
    "RAY_raylet_death_check_interval_milliseconds": "100",
    "SPT_NOENV": "1",  # or a process that sets its title writes it over FOLDER_VARIABLE
}


@contextmanager
def private_ray() -> Iterator[None]:
    """Start one. However the block or this process ends, none of its processes or files stays."""
    with ExitStack() as stack:
        parent = tempfile.gettempdir()
        parent = parent if len(parent) <= MAX_TEMPORARY_PATH else "/tmp"
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True)
        )
        stack.enter_context(_settings_read_again(GUARANTEES))
        stack.enter_context(_watchdog(folder))
        stack.callback(end_processes_of, folder)  # also those of a start that was interrupted
        stack.callback(ray.shutdown)
        with environment(SERVER_SETTINGS | _home_in(folder)), away_from_the_users_files():
            ray.init(
                address="local",
                num_cpus=local_cores(),
                object_store_memory=OBJECT_STORE_BYTES,
                include_dashboard=False,
                logging_level=logging.ERROR,
                log_to_driver=False,
            )
        yield


def away_from_the_users_files() -> AbstractContextManager[None]:
    """Ray puts the folder in which it is started first on its workers' import path.

    That may be a run which somebody has sent, with a `torch.py` in it.
    """
    return chdir(sysconfig.get_path("stdlib"))


@contextmanager
def _settings_read_again(variables: dict[str, str]) -> Iterator[None]:
    """Have these variables and a new token in force, and afterwards the caller's own.

    A process reads them only once, and no public call makes it look again. A notebook that has
    imported Ray before us would get one that is open to the network, and with no token.
    """
    from ray._private import ray_constants
    from ray._raylet import AuthenticationTokenLoader, Config  # type: ignore[attr-defined]

    def read_again(open_to_network: bool) -> None:
        ray_constants.ENABLE_RAY_CLUSTER = open_to_network
        AuthenticationTokenLoader.instance().reset_cache()
        Config.initialize("")

    was_open = ray_constants.ENABLE_RAY_CLUSTER
    try:
        with environment(variables | {"RAY_AUTH_TOKEN": secrets.token_hex(32)}):
            read_again(False)
            yield
    finally:
        read_again(was_open)


def _home_in(folder: str) -> dict[str, str]:
    """Make the folder a home for Ray's servers, and give the variables that send them there."""
    # Unless it finds this file in its home, Ray asks cloud metadata servers about the machine.
    Path(folder, LAUNCHER_FILE).write_text("{}")
    # Workers need the real home, for cloud credentials. A runtime_env would double their start-up.
    home, here = str(Path.home()), str(Path.cwd())
    go_back = f"import os\nos.environ['HOME'] = {home!a}\nos.chdir({here!a})\n"
    Path(folder, f"{HOME_MODULE}.py").write_text(go_back)
    users_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    return dict.fromkeys([FOLDER_VARIABLE, "HOME", "RAY_TMPDIR"], folder) | {
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join([folder, *map(os.path.abspath, users_path)]),
    }


@contextmanager
def _watchdog(folder: str) -> Iterator[None]:
    with subprocess.Popen(
        [sys.executable, "-P", Path(__file__).with_name("watchdog.py"), folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    ) as watchdog:
        try:
            yield
        finally:
            watchdog.kill()
