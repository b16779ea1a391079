"""The commands use a GPU unasked, and answer as they do on the CPU."""

import numpy as np
import pytest
import torch

import cmbforge
from cmbforge.platform.models.portable import PortableNetwork
from cmbforge.platform.runtime.tasks import can_send
from cmbforge.training.posteriors.product import PriorProduct

pytestmark = pytest.mark.gpu
SMALL = {
    "sky": {"nside": 2, "priors": {"ell_p": [2, 5]}},
    "instrument": {"mask": {"fsky": 0.7}, "regularising_noise": 0.1},
    "data": {"train": 400, "val": 100, "test": 40, "keep": "summaries"},
    "evaluation": {"classical": False},
}
FACTS = {"unit": "uK", "ordering": "nested"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "run"
    experiment = cmbforge.load_experiment({"extends": "peak-t"} | SMALL)
    cmbforge.simulate(experiment, folder / "data.zarr")
    return cmbforge.train(experiment, folder / "data.zarr", folder).path


@pytest.fixture
def devices(monkeypatch):
    """The kinds of device on which posteriors have been drawn from."""
    seen, draws = set(), PriorProduct.draws

    def watched(head, outputs, *others):
        seen.add(outputs.device.type)
        return draws(head, outputs, *others)

    monkeypatch.setattr(PriorProduct, "draws", watched)
    return seen


def test_evaluate_and_predict(run, gpu, devices, monkeypatch, tmp_path):
    monkeypatch.setattr("cmbforge.platform.evaluate.render_report", lambda *_, **__: "")
    maps = cmbforge.open_store(run / "data.zarr").split("test").read(0).maps[:2]

    def answers(kind):
        devices.clear()
        scores = cmbforge.evaluate(run).metrics["estimators"]["network"]["ell_p"]
        found = cmbforge.predict(run, maps, force=True, samples=tmp_path / kind, **FACTS)
        assert devices == {kind}
        return [scores["rmse"], *(each.parameters["ell_p"]["mean"] for each in found)]

    on_gpu = answers(gpu.type)
    monkeypatch.setattr("cmbforge.training.devices.preferred_device", lambda: torch.device("cpu"))
    np.testing.assert_allclose(on_gpu, answers("cpu"), rtol=1e-4)


def test_a_network_on_a_gpu_is_not_sent_to_tasks_that_have_none(run, gpu):
    networks = [cmbforge.load_model(run, device=each).estimator for each in ("cpu", gpu)]
    assert [can_send(PortableNetwork(each), np.inf) for each in networks] == [True, False]


def test_fit_scores_there_and_gives_a_model_on_the_cpu(gpu, devices, rng):
    power = rng.uniform(0.5, 1.5, 300)
    maps = np.sqrt(power)[:, None] * rng.standard_normal((300, 48))
    settings = {"priors": {"p": (0.5, 1.5)}, "overrides": {"training.epochs": 1}}
    model = cmbforge.fit(maps, {"p": power}, device=gpu, **settings, **FACTS)

    assert devices == {gpu.type} and model.estimator.widening.is_cpu
