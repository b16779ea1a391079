import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.runtime import threads
from cmbforge.platform.runtime.threads import Pace, map_while_quicker
from cmbforge.platform.simulate import simulate
from cmbforge.simulations.errors import InputError

SIZES = "data={train: 3000, val: 300, test: 20}"


@pytest.mark.parametrize(
    ("seconds", "busy_cores", "cores", "total", "on_ray"),
    [
        (1, 2, 2, 10**6, False),  # too soon to tell
        (3, 2, 2, 100, False),  # 27 s here, and 31 s on Ray
        (3, 2, 2, 1000, True),  # five minutes
        (3, 1, 2, 100, True),  # the threads take turns
        (3, 4, 64, 40, True),
        (3, 4, 64, 20, False),
    ],
)
def test_ray_gets_what_it_would_finish_sooner(
    monkeypatch, seconds, busy_cores, cores, total, on_ray
):
    clocks = SimpleNamespace(monotonic=lambda: seconds, process_time=lambda: busy_cores * seconds)
    monkeypatch.setattr(threads, "time", clocks)
    assert Pace(total, cores, 0, 0).favours_ray(10) == on_ray


def test_threads_keep_the_order_and_finish_what_they_begin(monkeypatch):
    monkeypatch.setattr(Pace, "favours_ray", lambda _, done: done > 20)
    begun = []
    results = list(map_while_quicker(lambda item: begun.append(item) or item, range(100)))
    assert 20 < len(results) < 30
    assert results == sorted(begun) == list(range(len(results)))


def test_a_mistake_ends_the_threads():
    def work(item):
        if item == 5:
            raise InputError("Mend it.")

    before = threading.active_count()
    with pytest.raises(InputError, match="Mend it"):
        list(map_while_quicker(work, range(100)))
    assert threading.active_count() == before


def test_a_short_job_loads_neither_ray_nor_healpy(tmp_path, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    script = f"""
import sys
sys.modules["ray"] = sys.modules["healpy"] = sys.modules["torch"] = None
from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.runtime import threads
from cmbforge.platform.simulate import simulate
threads.TRIAL_SECONDS = 60  # it is short however busy the machine is
print(sum(simulate(load_experiment("peak-qu", [{SIZES!r}]), sys.argv[1]).split("train").sizes))
"""
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).split() == [b"3000"]


@pytest.mark.slow
def test_threads_write_the_same_bytes_as_ray_which_can_take_over(tmp_path, files_of, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    noisy = "instrument={noise: {sigma: 1, knee: 5}, mask: {fsky: 0.7}, remove_dipole: true}"
    experiment = load_experiment("peak-t", [SIZES, noisy])
    asked = []
    for name, handover in [("threads", 100), ("both", 2)]:
        monkeypatch.setattr(Pace, "favours_ray", lambda _, n, h=handover: asked.append(n) or n >= h)
        simulate(experiment, tmp_path / name)
    assert asked[-1] == 2
    assert files_of(tmp_path / "both") == files_of(tmp_path / "threads")
