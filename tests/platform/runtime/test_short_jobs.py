import json
import subprocess
import sys
import threading

import pytest

from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.runs import training_job
from cmbforge.platform.runtime import cores
from cmbforge.platform.runtime.mapping import is_long, map_work
from cmbforge.platform.runtime.session import Session
from cmbforge.platform.simulate import simulate
from cmbforge.platform.train import needs_ray_train, train
from cmbforge.simulations.errors import InputError

SIZES = "data={train: 3000, val: 300, test: 200}"
TINY = [
    SIZES,
    "sky={nside: 4, priors: {ell_p: [2, 9]}}",
    "model={filters: 8, width: 16}",
    "training={epochs: 3, checkpoint_seconds: 0}",
]


@pytest.mark.parametrize(
    ("core_seconds", "core_count", "on_ray"),
    [
        (100, 2, False),  # 50 s here, and 56 s on Ray
        (600, 2, True),  # five minutes
        (20, 64, False),  # 5 s in four threads, which is less than Ray's start
        (40, 64, True),
        (float("inf"), 1, True),
    ],
)
def test_ray_gets_what_it_would_finish_sooner(core_seconds, core_count, on_ray):
    assert is_long(core_seconds, core_count) == on_ray


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({}, 8),
        ({"cpu.max": "max 100000"}, 8),
        ({"cpu.max": "250000 100000"}, 2),
        ({"cpu.max": "50000 100000"}, 1),
        ({"cpu.max": "6400000 100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 8),
        ({"cpu/cpu.cfs_quota_us": "300000", "cpu/cpu.cfs_period_us": "100000"}, 3),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, monkeypatch, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(cores, "CGROUP", tmp_path)
    monkeypatch.setattr("os.process_cpu_count", lambda: 8)
    assert cores.local_cores() == expected


def test_threads_keep_the_order_and_take_items_as_needed():
    items = iter(range(10**9))
    squares = map_work(lambda number: number**2, items, core_seconds=1)
    assert [next(squares) for _ in range(30)] == [number**2 for number in range(30)]
    squares.close()
    assert next(items) < 40


def test_a_mistake_ends_the_threads():
    def work(item):
        if item == 5:
            raise InputError("Mend it.")

    before = threading.active_count()
    with pytest.raises(InputError, match="Mend it"):
        list(map_work(work, range(100), core_seconds=1))
    assert threading.active_count() == before


def test_a_short_job_loads_neither_ray_nor_healpy(tmp_path):
    script = f"""
import sys
sys.modules["ray"] = sys.modules["healpy"] = sys.modules["torch"] = None
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.simulate import simulate
print(sum(simulate(load_experiment("peak-qu", [{SIZES!r}]), sys.argv[1]).split("train").sizes))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).split() == [b"3000"]


@pytest.mark.slow
def test_threads_write_the_same_bytes_as_ray(tmp_path, files_of):
    noisy = "instrument={noise: {sigma: 1, knee: 5}, mask: {fsky: 0.7}, remove_dipole: true}"
    experiment = load_experiment("peak-t", [SIZES, noisy])
    simulate(experiment, tmp_path / "threads")
    simulate(experiment, tmp_path / "ray", workers=1)
    assert files_of(tmp_path / "ray") == files_of(tmp_path / "threads")


@pytest.fixture
def gpus(monkeypatch, tmp_path):
    """The machine has one for each item in this list."""
    monkeypatch.setattr("cmbforge.platform.train.GPU_DRIVER", tmp_path / "absent")
    monkeypatch.setattr("torch.cuda.device_count", lambda: len(present))
    present = []
    return present


def test_all_but_one_worker_on_this_machines_cpus_is_for_ray_train(gpus, tmp_path):
    assert not needs_ray_train(Session(None), None, [])
    assert needs_ray_train(Session("local"), None, [])
    assert needs_ray_train(Session(None), 1, [])
    assert needs_ray_train(Session(None), None, [tmp_path])
    gpus.append("one")
    assert needs_ray_train(Session(None), None, [])


@pytest.mark.slow
def test_training_without_ray_resumes_and_ends_as_if_undisturbed(gpus, tmp_path, monkeypatch):
    experiment = load_experiment("peak-t", TINY)
    data = simulate(experiment, tmp_path / "data.zarr").path
    monkeypatch.setitem(sys.modules, "ray", None)
    write, written = training_job.write_atomically, []

    def write_or_interrupt(path, content, **options):
        write(path, content, **options)
        written.append(path.name)
        if path.name == whole.checkpoint.name and written.count(path.name) == 5:
            raise KeyboardInterrupt

    whole = train(experiment, data, tmp_path / "whole")
    monkeypatch.setattr(training_job, "write_atomically", write_or_interrupt)
    with pytest.raises(KeyboardInterrupt):
        train(experiment, data, tmp_path / "resumed")
    resumed = train(experiment, data, tmp_path / "resumed")

    ours, theirs = (json.loads(run.history.read_bytes()) for run in (resumed, whole))
    assert written.count(whole.checkpoint.name) <= theirs["steps"] + 1
    assert ours["epochs"][-1]["val_loss"] == pytest.approx(theirs["epochs"][-1]["val_loss"])
