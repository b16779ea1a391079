"""The commands use a GPU unasked, and answer as they do on the CPU."""


import numpy as np
import pytest

import cmbforge
from cmbforge.platform.models.portable import PortableNetwork

pytestmark = pytest.mark.gpu
SMALL = {
    "sky": {"nside": 4, "priors": {"ell_p": [3, 8]}},
    "instrument": {"mask": {"fsky": 0.7}, "regularising_noise": 0.1},
    "data": {"train": 3000, "val": 500, "test": 300, "keep": "summaries"},
    "evaluation": {"classical": False},
}
FACTS = {"unit": "uK", "ordering": "nested"}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("gpu") / "run"
    cmbforge.run({"extends": "peak-t"} | SMALL, folder)
    return folder


def test_evaluate_and_predict(run, monkeypatch, tmp_path):
    maps = cmbforge.open_store(run / "data.zarr").split("test").read(0).maps[:5]
    devices, estimate = set(), type(cmbforge.load_model(run).estimator.head).estimate

    def watched(head, outputs, *others):
        devices.add(outputs.device.type)
        return estimate(head, outputs, *others)

    def answers(name):
        devices.clear()
        scores = cmbforge.evaluate(run).metrics["estimators"]["network"]["ell_p"]
        found = cmbforge.predict(run, maps, force=True, samples=tmp_path / name, **FACTS)
        assert devices == {name}
        return [scores["rmse"], *(each.parameters["ell_p"]["mean"] for each in found)]

    monkeypatch.setattr("cmbforge.training.posteriors.product.PriorProduct.estimate", watched)
    on_gpu = answers("cuda")
    monkeypatch.setattr("torch.cuda.is_available", lambda: False)
    np.testing.assert_allclose(on_gpu, answers("cpu"), rtol=1e-4)


def test_a_network_on_a_gpu_is_not_sent_to_tasks_that_have_none(run):
    from cmbforge.platform.runtime.tasks import can_send

    networks = [cmbforge.load_model(run, device=name).estimator for name in ("cpu", "cuda")]
    assert [can_send(PortableNetwork(each), np.inf) for each in networks] == [True, False]


def test_fit_trains_there_and_gives_a_model_on_the_cpu(rng):
    power = rng.uniform(0.5, 1.5, 4000)
    maps = np.sqrt(power)[:, None] * rng.standard_normal((4000, 192))
    model = cmbforge.fit(maps, {"p": power}, priors={"p": (0.5, 1.5)}, device="cuda", **FACTS)

    assert model.fault is None and model.estimator.widening.is_cpu
    assert model.metrics["estimators"]["network"]["p"]["rmse"] < 0.13  # 0.1 is the limit
