import os
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest

from cmbforge.platform.runtime import bounded_map, ray_session, run_on_train_workers
from cmbforge.platform.runtime.resources import NodeKind
from cmbforge.platform.runtime.train_workers import Team, plan_team
from cmbforge.simulations.errors import InputError

HEAD, CPU_NODE, GPU_NODE = NodeKind(0, 0), NodeKind(16, 0), NodeKind(48, 4)


@pytest.mark.parametrize(
    ("workers", "live", "possible", "team"),
    [
        (None, [CPU_NODE] * 2, [CPU_NODE] * 2, Team(1, 16, False)),
        (3, [CPU_NODE] * 2, [CPU_NODE] * 2, Team(3, 8, False)),
        (None, [GPU_NODE] * 2, [GPU_NODE] * 2, Team(8, 12, True)),
        (16, [GPU_NODE], [GPU_NODE], Team(4, 12, True)),
        (None, [HEAD], [NodeKind(16, 0, 50), NodeKind(48, 4, 2)], Team(4, 12, True)),
        (2, [HEAD], [NodeKind(16, 0, 50)], Team(2, 16, False)),
    ],
)
def test_training_workers_fit_the_cluster(workers, live, possible, team):
    assert plan_team(workers, live, possible) == team


@pytest.mark.parametrize(("workers", "message"), [(10**5, "can supply"), (0, "1 or more")])
def test_an_impossible_number_of_workers_is_refused(workers, message):
    with pytest.raises(InputError, match=message), ray_session("local", workers=workers):
        pass


def test_an_address_where_nothing_answers_is_refused():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        with pytest.raises(InputError, match="No Ray cluster answers"), ray_session(address):
            pass


def is_alive(process):
    with suppress(psutil.NoSuchProcess):
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    return False


def wait_until(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


BUSY_DRIVER = """
import pathlib, signal, sys, time
from cmbforge.platform.runtime import bounded_map
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(bounded_map(lambda path: (pathlib.Path(path).touch(), time.sleep(900)), sys.argv[1:]))
except KeyboardInterrupt:
    sys.exit(130)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("ending", "status"), [(signal.SIGINT, 130), (signal.SIGTERM, 143), (signal.SIGKILL, -9)]
)
def test_no_process_or_noise_outlasts_a_driver(tmp_path, ending, status):
    (tmp_path / "home").mkdir()
    driver = subprocess.Popen(
        [sys.executable, "-c", BUSY_DRIVER, tmp_path / "started"],
        env=os.environ | {"HOME": str(tmp_path / "home"), "RAY_ADDRESS": "local"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    try:
        wait_until(lambda: (tmp_path / "started").exists() or driver.poll() is not None)
        processes = psutil.Process(driver.pid).children(recursive=True)
        driver.send_signal(ending)
        assert (driver.communicate(timeout=300)[0], driver.returncode) == (b"", status)
    finally:
        driver.kill()
    wait_until(lambda: not any(map(is_alive, processes)), seconds=30)
    assert not any((tmp_path / "home").iterdir())


def open_addresses():
    addresses = set()
    for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
        with suppress(psutil.Error):
            for connection in process.net_connections():
                addresses |= {end.ip for end in (connection.laddr, connection.raddr) if end}
    return {address.removeprefix("::ffff:") for address in addresses}


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
class TestOnRay:
    def test_results_come_in_order_and_items_are_taken_as_needed(self):
        items = iter(range(10**9))
        squares = bounded_map(lambda number: number**2, items, workers=1)
        assert [next(squares) for _ in range(5)] == [0, 1, 4, 9, 16]
        squares.close()
        assert next(items) <= 6

    def test_workers_have_the_users_home(self):
        assert list(bounded_map(lambda _: Path.home(), [0])) == [Path.home()]

    def test_two_training_workers_survive_a_death_and_stay_on_loopback(self, tmp_path, two_cores):
        def work(folder, device):
            import torch
            from torch import distributed

            rank = distributed.get_rank()
            if rank == 1 and not (folder / "died").exists():
                (folder / "died").touch()
                os._exit(1)
            total = torch.tensor(rank + 1.0, device=device)
            distributed.all_reduce(total)
            (folder / f"sum{rank}").write_text(str(total.item()))
            while not (folder / "seen").exists():
                time.sleep(0.1)

        def poll():
            connected = (tmp_path / "sum0").exists()
            addresses.update(open_addresses())
            if connected:
                (tmp_path / "seen").touch()

        addresses = set()
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("cmbforge.platform.runtime.trainer.has_cuda", lambda: False)
            run_on_train_workers(work, tmp_path, workers=2, storage=tmp_path, poll=poll)
        assert sorted(path.name for path in tmp_path.iterdir()) == ["died", "seen", "sum0", "sum1"]
        assert (tmp_path / "sum1").read_text() == "3.0"
        assert addresses
        assert not {address for address in addresses if not ip_address(address).is_loopback}

    def test_a_mistake_in_training_is_reported_once_and_plainly(self, tmp_path):
        def work(folder, device):
            with (folder / "attempts").open("a") as file:
                file.write("x")
            raise InputError("The batch is too large: lower it.")

        with pytest.raises(InputError, match=r"^The batch is too large: lower it\.$"):
            run_on_train_workers(work, tmp_path, workers=1, storage=tmp_path, poll=lambda: None)
        assert (tmp_path / "attempts").read_text() == "x"
