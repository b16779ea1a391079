import json
import struct
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import ray
from tensorboardX.proto.event_pb2 import Event
from upath import UPath

from cmbforge.platform.experiment.loading import load_experiment
from cmbforge.platform.files.map_options import MapOptions
from cmbforge.platform.predict import predict
from cmbforge.platform.runs.folder import RunFolder
from cmbforge.platform.runs.training_job import TrainingJob
from cmbforge.platform.runtime.cores import local_cores
from cmbforge.platform.runtime.session import ray_session
from cmbforge.platform.runtime.teams import Team
from cmbforge.platform.runtime.tuner import Task, run_trials
from cmbforge.platform.search.ledger import Ledger
from cmbforge.platform.search.planner import Planner
from cmbforge.platform.search.space import SearchSpace
from cmbforge.platform.search.trial import TrialJob
from cmbforge.platform.simulate import simulate
from cmbforge.platform.store import open_store
from cmbforge.platform.train import train
from cmbforge.platform.tune import tune
from cmbforge.simulations.errors import InputError

EXPERIMENT = """
extends: peak-t
sky: {nside: 4, priors: {ell_p: [2, 9]}}
data: {train: 1000, val: 200, test: 200}
model: {filters: 8, width: 16}
training: {epochs: 4, batch_size: 64}
evaluation: {classical: false}
search:
  networks: ["moody:Moody", resnet, harmonic]
  options:
    harmonic: {pixels: 0}
    resnet: {width: 4, stages: 1, depth: 0}
  training: {batch_size: [64, 128]}
"""
MOODY = """
import os, pathlib, time
from torch import nn

class Moody(nn.Linear):
    def __init__(self, nside, outputs, mood="waits"):
        super().__init__(12 * nside**2, outputs)
        self.mood = mood

    def forward(self, maps):
        if self.mood == "dies":
            os._exit(1)
        while self.mood == "waits" and not pathlib.Path(__file__).with_name("go").exists():
            time.sleep(0.1)
        return super().forward(maps[:, 0]) * (float("nan") if self.mood == "diverges" else 1)
"""


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "search.yaml").write_text(EXPERIMENT)
    (folder / "moody.py").write_text(MOODY)
    return folder


@pytest.fixture
def store(project, shared_ray, monkeypatch):
    monkeypatch.chdir(project)
    return simulate("search.yaml", project / "data.zarr").path


def trials_of(run):
    file = run / "search.json"
    return json.loads(file.read_text())["trials"] if file.exists() else []


def curve(folder, tag):
    content, values = (folder / "tensorboard" / "events.out.tfevents.0").read_bytes(), []
    while content:
        (length,) = struct.unpack_from("<Q", content)
        event, content = Event.FromString(content[12 : 12 + length]), content[16 + length :]
        values += [value.simple_value for value in event.summary.value if value.tag == tag]
    return values


@pytest.mark.slow
def test_a_killed_search_repeats_no_finished_trial_and_keeps_the_best(project, store, two_cores):
    run = project / "killed"
    command = [Path(sys.executable).with_name("cmbforge"), "tune", "search.yaml", "--trials=3"]
    with subprocess.Popen([*command, "--data", str(store), "--out", run]) as process:
        while [trial["status"] == "running" for trial in trials_of(run)] != [False, True, False]:
            assert process.poll() is None
            time.sleep(0.1)
        process.kill()
    before, written = trials_of(run), (run / "trials/000/history.json").stat().st_mtime_ns
    assert not (run / "metrics.json").exists()
    (project / "go").touch()
    search = tune(load_experiment("search.yaml", ["search.trials=5"]), store, run)
    after = trials_of(run)

    assert (after[0], after[2]) == (before[0], before[2])
    assert (run / "trials/000/history.json").stat().st_mtime_ns == written
    assert after[0]["point"] == {"model.name": "harmonic"}
    assert after[1]["point"] == before[1]["point"]
    assert [trial["status"] for trial in after[:2]] == ["finished", "stopped"]
    assert len(after) == len(search.leaderboard.rows) == 5

    finished = [trial for trial in after if trial["status"] == "finished"]
    best = min(finished, key=lambda trial: trial["error"] * (1 if trial["number"] else 0.99))
    own = run / "trials" / f"{best['number']:03}"
    history = json.loads((run / "history.json").read_text())["epochs"]
    assert search.leaderboard.rows[0][0] == str(best["number"])
    assert load_experiment(run / "best.yaml") == load_experiment(own / "experiment.yaml")
    assert curve(own, "val_loss") == pytest.approx([epoch["val_loss"] for epoch in history])
    assert "Leaderboard" in (run / "report.html").read_text("utf-8")
    assert not list(run.glob("trials/*/metrics.json"))
    np.save(project / "map.npy", np.random.default_rng(0).standard_normal(192))
    answers = [predict(r, "map.npy", MapOptions("uK", "ring"), force=True) for r in (run, own)]
    winner, trial = (found.parameters["ell_p"] for (found,) in answers)
    assert winner["mean"] == trial["mean"]
    assert winner["sigma"] is not None and trial["sigma"] is None  # only the winner was tested

    with pytest.raises(InputError, match=r"differs in training\.epochs"):
        tune(load_experiment("search.yaml", ["training.epochs=5"]), store, run)
    with pytest.raises(InputError, match="holds a search"):
        train("search.yaml", store, run)


@pytest.mark.slow
@pytest.mark.parametrize(("mood", "failure"), [("diverges", "diverged"), ("dies", "crashed")])
def test_a_failing_trial_costs_only_itself(project, store, mood, failure, capsys):
    changes = ["search.trials=2", f"search.options={{'moody:Moody': {{mood: {mood}}}}}"]
    search = tune(load_experiment("search.yaml", changes), store, project / mood, workers=1)
    first, second = trials_of(project / mood)

    assert (first["status"], search.best.model.name) == ("finished", "harmonic")
    assert second["status"] == "failed"
    assert failure in second["failure"]
    assert capsys.readouterr().out == ""


@pytest.mark.slow
def test_a_trial_spans_two_workers(project, store, two_cores):
    changes = ["search={trials: 1, workers_per_trial: 2}"]
    search = tune(load_experiment("search.yaml", changes), store, project / "wide")
    assert search.result.evaluation.metrics()["estimators"]["network"]["ell_p"]["r2"] > 0.3


@pytest.mark.slow
def test_a_stopped_trial_of_two_workers_gives_its_cores_back(project, store, two_cores, tmp_path):
    experiment = load_experiment("search.yaml", ["training.epochs=10000"])
    folder, maps, team = RunFolder.at(tmp_path / "trial"), open_store(store), Team(2, 1, False)
    folder.begin(experiment, maps)
    job, news = TrialJob(TrainingJob(experiment, maps, folder, (1e-4,)), team, []), []
    tasks = iter([Task(job, news.append, folder.path), None])
    with ray_session():
        run_trials(lambda: next(tasks), team, 1, [[0.0], [0.0]], UPath(tmp_path))
        assert news[-1]["status"] == "stopped"
        everything = ray.util.placement_group([team.resources] * local_cores())
        is_free = everything.wait(60)
        ray.util.remove_placement_group(everything)
    assert is_free


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("search.networks=[resnot]", "add it to search.networks|did you mean 'resnet'"),
        ("search.options.resnet.widht=[4, 8]", "did you mean 'width'"),
        ("search.training.learning_rate={low: 0, high: 1}", "greater than 0"),
        ("search.training.learning_rate={low: 1, high: 0.1}", "low below high"),
        ("search.training.loss=[mse, l1]", "'posterior', 'mse'"),
    ],
)
@pytest.mark.slow
def test_a_mistake_in_the_space_is_found_before_any_trial(project, store, change, message):
    with pytest.raises(InputError, match=message):
        tune(load_experiment("search.yaml", [change]), store, project / "mistake")
    assert not (project / "mistake").exists()


def planner_of(folder, *changes):
    space = SearchSpace.of(load_experiment("peak-qu", changes))
    return Planner(space, Ledger(RunFolder.at(folder), {}, ""), lambda trial: None)


def test_the_space_is_conditional_and_the_sampler_homes_in(tmp_path):
    planner = planner_of(tmp_path, "search.trials=50")
    while trial := planner.start():
        network, rate = trial.point["model.name"], trial.point.get("training.learning_rate", 1)
        assert {name.partition(".")[0] for name in trial.point} <= {"model", "training", network}
        error = abs(np.log(rate / 0.01)) + 3 * (network != "graph")
        planner.record(trial, {"status": "finished", "error": error})
    networks = [trial.point["model.name"] for trial in planner.ledger.trials]

    assert networks[:5] == ["harmonic", "harmonic", "resnet", "graph", "nnhealpix"]
    assert planner.ledger.trials[4].point["training.learning_rate"] ** 2 == pytest.approx(6e-5)
    assert len(networks) == 50
    assert networks[25:].count("graph") > 12
    assert planner.ledger.ranked[0].error < 0.15


def test_no_trial_starts_that_would_overrun_the_time(tmp_path):
    planner = planner_of(tmp_path, "search.minutes=10")
    assert planner.start().minutes == 1
    planner.ledger.seconds = 8 * 60
    assert planner.start()
    planner.ledger.seconds = 9 * 60
    assert planner.start() is None


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: "[]",
        lambda text: text.replace('"store"', '"shop"'),
        lambda text: text.replace('"running"', '"lost"'),
        lambda text: text.replace('"number": 0', '"number": "../../elsewhere"'),
        lambda text: text.replace('"number": 0', '"number": 7'),
        lambda text: text.replace('"model.name"', '"name"'),
        lambda text: text.replace('"model.name"', '"training.init_from": "theirs", "model.name"'),
        lambda text: text.replace('"harmonic"', '"os:system"'),
    ],
)
def test_a_damaged_record_of_a_search_is_refused(tmp_path, damage):
    planner = planner_of(tmp_path)
    planner.start()
    assert Ledger.read(planner.ledger.run) == planner.ledger
    file = tmp_path / "search.json"
    file.write_text(damage(file.read_text()))
    with pytest.raises(InputError, match=r"search\.json is damaged"):
        Planner(planner.space, Ledger.read(planner.ledger.run), print)
