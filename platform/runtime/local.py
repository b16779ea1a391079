"""A private Ray on this machine, which listens on loopback alone and contacts nothing."""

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
from unittest.mock import patch

import ray
from ray._private import ray_constants
from ray._private.node import Node
from ray._raylet import AuthenticationTokenLoader  # type: ignore[attr-defined]

from cmbforge.platform.runtime.resources import LAUNCHER_FILE, local_cores
from cmbforge.platform.runtime.watchdog import FOLDER_VARIABLE, end_processes_of

OBJECT_STORE_BYTES = 200 * 2**20  # maps never pass through it
MAX_TEMPORARY_PATH = 22  # Ray's sockets lie deep below it, and a socket's path has 107 bytes

# The autoscaler, the dashboard's server and the log relay: half of the start-up, and idle here.
UNUSED_SERVICES = ("start_monitor", "start_api_server", "start_log_monitor")

HOME_MODULE = "_cmbforge_home"

SYSTEM_CONFIG = {
    "preload_python_modules": [HOME_MODULE],
    "enable_metrics_collection": False,
    "worker_niceness": 0,  # at Ray's 15, any other busy program slows a run twelvefold
    # A killed driver takes the raylet with it, and workers follow as soon as they notice.
    "raylet_death_check_interval_milliseconds": 100,
}


@contextmanager
def local_ray() -> Iterator[None]:
    with ExitStack() as stack:
        parent = tempfile.gettempdir()
        parent = parent if len(parent) <= MAX_TEMPORARY_PATH else "/tmp"
        folder = stack.enter_context(
            tempfile.TemporaryDirectory(prefix="ray-", dir=parent, ignore_cleanup_errors=True)
        )
        stack.enter_context(_private_settings())
        stack.enter_context(_watchdog(folder))
        stack.callback(end_processes_of, folder)  # also those of a start that was interrupted
        stack.callback(ray.shutdown)
        _start(folder)
        yield


@contextmanager
def _private_settings() -> Iterator[None]:
    variables = {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # on any system, this means loopback alone
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_AUTH_MODE": "token",  # other users of this machine can reach loopback too
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
    }
    tokens = AuthenticationTokenLoader.instance()
    # Ray read the first of these variables when it was imported, and it caches the token.
    with environment(variables), patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False):
        tokens.reset_cache()
        try:
            yield
        finally:
            tokens.reset_cache()


@contextmanager
def environment(values: dict[str, str]) -> Iterator[None]:
    """Set environment variables for the length of a block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


def away_from_the_users_files() -> AbstractContextManager[None]:
    """Ray puts the folder in which it is started first on its workers' import path.

    That may be a run which somebody has sent, with a `torch.py` in it.
    """
    return chdir(sysconfig.get_path("stdlib"))


def _start(folder: str) -> None:
    # Unless it finds this file in its home, Ray asks cloud metadata servers about the machine.
    Path(folder, LAUNCHER_FILE).write_text("{}")
    # Workers need the real home, for cloud credentials. A runtime_env would double their start-up.
    home, here = str(Path.home()), str(Path.cwd())
    go_back = f"import os\nos.environ['HOME'] = {home!a}\nos.chdir({here!a})\n"
    Path(folder, f"{HOME_MODULE}.py").write_text(go_back)
    users_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
    variables = {
        FOLDER_VARIABLE: folder,
        "SPT_NOENV": "1",  # or a process that sets its title writes it over that variable
        "HOME": folder,
        "PYTHONUSERBASE": site.getuserbase(),
        "PYTHONPATH": os.pathsep.join([folder, *map(os.path.abspath, users_path)]),
    }
    with ExitStack() as stack:
        stack.enter_context(environment(variables))
        stack.enter_context(away_from_the_users_files())
        for service in UNUSED_SERVICES:
            stack.enter_context(patch.object(Node, service, create=True))
        ray.init(
            address="local",
            num_cpus=local_cores(),
            object_store_memory=OBJECT_STORE_BYTES,
            include_dashboard=False,
            logging_level=logging.ERROR,
            log_to_driver=False,
            _temp_dir=folder,
            _system_config=dict(SYSTEM_CONFIG),
        )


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
