import os
import re
import signal
import socket
import subprocess
import sys
import threading
import time
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path

import psutil
import pytest
import ray
from upath import UPath

from cmbforge.platform.runtime import connection, train_workers
from cmbforge.platform.runtime.cores import local_cores
from cmbforge.platform.runtime.mapping import map_work
from cmbforge.platform.runtime.resources import NodeKind
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.teams import Team, plan_team, plan_trials
from cmbforge.platform.runtime.train_workers import run_on_train_workers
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
from cmbforge.platform.runtime.mapping import map_work
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    list(map_work(lambda path: (pathlib.Path(path).touch(), time.sleep(900)), sys.argv[1:]))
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


# It adopts the driver's orphans and reaps none, as the first process of many containers does.
CARELESS_PARENT = """
import ctypes, subprocess, sys
assert ctypes.CDLL(None).prctl(36, 1, 0, 0, 0) == 0  # PR_SET_CHILD_SUBREAPER
print(subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL).pid, flush=True)
input()
"""

# Its worker is started later than Ray, as training's workers are.
LATE_WORKERS_DRIVER = """
import pathlib, sys, time
import ray
from cmbforge.platform.runtime.session import ray_session
with ray_session("local"):
    use_up = ray.remote(max_calls=1)(lambda: None)
    ray.get([use_up.remote() for _ in range(int(ray.cluster_resources()["CPU"]) + 1)])
    work = ray.remote(lambda path: (pathlib.Path(path).touch(), time.sleep(900)))
    ray.get(work.remote(sys.argv[1]))
"""


@pytest.mark.slow
def test_a_killed_drivers_workers_end_though_nothing_reaps_them(tmp_path):
    driver = [sys.executable, "-c", LATE_WORKERS_DRIVER, tmp_path / "started"]
    with subprocess.Popen(
        [sys.executable, "-c", CARELESS_PARENT, *driver],
        env=os.environ | {"RAY_ADDRESS": "local"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as parent:
        driver = psutil.Process(int(parent.stdout.readline()))
        wait_until(lambda: (tmp_path / "started").exists() or not is_alive(driver))
        processes = driver.children(recursive=True)
        driver.kill()
        try:
            wait_until(lambda: not any(map(is_alive, processes)), seconds=20)
        finally:
            for process in filter(is_alive, processes):
                process.kill()
            parent.communicate(b"\n")
    assert (tmp_path / "started").exists()


@pytest.mark.slow
def test_workers_run_in_the_users_folder_and_import_nothing_from_it(tmp_path, monkeypatch):
    (tmp_path / "colorsys.py").write_text("raise SystemExit('It ran.')")
    monkeypatch.chdir(tmp_path)

    def look(_):
        return Path.cwd(), __import__("colorsys").rgb_to_hsv(1, 0, 0)

    assert list(map_work(look, [0])) == [(tmp_path, (0, 1, 1))]


@pytest.mark.slow
def test_a_gpu_that_torch_cannot_use_is_left_aside(monkeypatch, capsys):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "99")
    with ray_session("local"):
        assert ray.cluster_resources()["GPU"] == 1
        assert plan_trials(1, None) == (Team(1, 1, False), local_cores())
    assert re.search(r"on CPUs, as torch \S+ cannot use the GPU of", capsys.readouterr().err)


GUEST = """
import sys
from cmbforge.platform.runtime.session import ray_session
with ray_session(sys.argv[1]):
    pass
"""


@pytest.mark.slow
@pytest.mark.usefixtures("shared_ray")
class TestOnRay:
    def test_results_come_in_order_and_items_are_taken_as_needed(self):
        items = iter(range(10**9))
        squares = map_work(lambda number: number**2, items, workers=1)
        assert [next(squares) for _ in range(5)] == [0, 1, 4, 9, 16]
        squares.close()
        assert next(items) <= 6

    def test_a_mistake_in_quick_tasks_never_ends_the_driver(self):
        def refuse(item):
            raise InputError("Mend it.")

        for _ in range(40):
            with pytest.raises(InputError, match="Mend it"):
                list(map_work(refuse, range(7)))

    def test_workers_have_the_users_home(self):
        assert list(map_work(lambda _: Path.home(), [0])) == [Path.home()]

    def test_every_process_listens_on_loopback_alone_though_ray_was_imported_first(self):
        with ray_session():
            processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
        hosts = []
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                listening = [c for c in process.net_connections() if c.status == "LISTEN"]
                hosts += [connection.laddr.ip.removeprefix("::ffff:") for connection in listening]
        assert len(hosts) >= 3
        assert all(ip_address(host).is_loopback for host in hosts)

    @pytest.mark.parametrize("token", [{}, {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": "0" * 64}])
    def test_nobody_joins_without_the_token(self, tmp_path, token):
        with ray_session():
            address = ray.get_runtime_context().gcs_address
        others = {name: text for name, text in os.environ.items() if "RAY_AUTH" not in name}
        guest = subprocess.run(
            [sys.executable, "-c", GUEST, address],
            env=others | token | {"HOME": str(tmp_path), "RAY_NUM_REDIS_GET_RETRIES": "2"},
            capture_output=True,
            text=True,
        )
        assert "wants its token" in guest.stderr

    def test_a_dead_workers_call_is_made_again_with_nothing_on_stdout(self, tmp_path, capfd):
        def die_once(marker):
            if not marker.exists():
                marker.touch()
                os._exit(1)
            return "done"

        with connection.without_remarks():  # again, as pytest gives each test its own stdout
            assert list(map_work(die_once, [tmp_path / "died"])) == ["done"]
        assert capfd.readouterr().out == ""

    def test_ctrl_c_ends_a_training_which_gives_its_cores_back(self, tmp_path):
        def work(device):
            (tmp_path / "started").touch()
            time.sleep(900)

        def interrupt():
            wait_until((tmp_path / "started").exists)
            (tmp_path / "started").unlink()
            os.kill(os.getpid(), signal.SIGINT)

        before = signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt, daemon=True).start()
        try:
            with pytest.raises(KeyboardInterrupt):
                run_on_train_workers(work, UPath(tmp_path), workers=1)
        finally:
            assert signal.signal(signal.SIGINT, before) is signal.default_int_handler
        wait_until(lambda: ray.available_resources().get("CPU") == local_cores())
        assert not any(tmp_path.iterdir())

    @pytest.fixture
    def teams(self, monkeypatch):
        """The team of each attempt. The first six lose a worker."""

        def fit(parcel, team, folder):
            teams.append(team)
            if len(teams) <= 6:
                raise train_workers.WorkerLostError

        teams = []
        monkeypatch.setattr(train_workers, "fit", fit)
        return teams

    def test_workers_that_keep_dying_end_the_command(self, tmp_path, teams):
        with pytest.raises(InputError, match="died 4 times"):
            run_on_train_workers(print, UPath(tmp_path), workers=1)
        assert len(teams) == 4

    def test_lost_nodes_use_up_no_attempts_and_the_team_shrinks(self, tmp_path, teams, monkeypatch):
        here = NodeKind(local_cores(), 0)
        sightings = iter([[here, NodeKind(10**4, 0)]])  # of a node that is in fact gone
        monkeypatch.setattr(
            "cmbforge.platform.runtime.teams.live_nodes", lambda: next(sightings, [here])
        )
        monkeypatch.setattr(train_workers, "lost_node_count", lambda: len(teams))
        run_on_train_workers(print, UPath(tmp_path), workers=1)
        assert teams == [Team(1, here.cores, False)] * 7

    def test_a_lost_worker_is_replaced_and_a_mistake_is_reported_once(self, tmp_path, capsys):
        def work(device):
            with (tmp_path / "attempts").open("a") as file:
                file.write("x")
            if (tmp_path / "attempts").read_text() == "x":
                os._exit(1)
            raise InputError("The batch is too large: lower it.")

        with pytest.raises(InputError, match=r"^The batch is too large: lower it\.$"):
            run_on_train_workers(work, UPath(tmp_path), workers=1)
        assert (tmp_path / "attempts").read_text() == "xx"
        assert capsys.readouterr().err.count("A training worker was lost") == 1

    def test_nccls_own_words_are_passed_on(self, tmp_path, monkeypatch):
        def work(device):
            import torch

            raise torch.distributed.DistBackendError(
                "NCCL error: ncclSystemError\nno route to host"
            )

        monkeypatch.setattr(train_workers, "ATTEMPTS", 1)
        with pytest.raises(InputError, match="ncclSystemError no route to host") as refusal:
            run_on_train_workers(work, UPath(tmp_path), workers=1)
        assert "memory" not in str(refusal.value)
