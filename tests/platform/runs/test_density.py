"""Which density a run gets, keeps and hands on."""

import json

import pytest
import torch

from cmbforge.platform.experiment.loading import load_experiment, validate_experiment
from cmbforge.platform.folders import as_path
from cmbforge.platform.models.saved import new_estimator, save_model
from cmbforge.platform.models.trained import load_model
from cmbforge.platform.runs.training_job import Learner
from cmbforge.platform.simulate import simulate
from cmbforge.simulations.errors import InputError

TINY = validate_experiment(
    {
        "sky": {"model": "peak", "nside": 2, "priors": {"ell_p": {"normal": [3, 0.5]}}},
        "instrument": {"noise": {"sigma": 0.5}},
        "data": {"train": 200, "val": 100, "test": 20},
        "model": {"filters": 4, "width": 8, "depth": 1},
        "training": {"epochs": 2, "density": "flow"},
    }
)


def head_weights(model):
    return torch.nn.utils.parameters_to_vector(model.estimator.head.parameters())


@pytest.mark.parametrize(("count", "density"), [(1, "mixture"), (2, "mixture"), (3, "flow")])
def test_the_default_is_the_flow_from_three_parameters_on(count, density):
    priors = [("tau", [0.03, 0.08]), ("r", [0, 0.1]), ("amplitude", [0.5, 1.5])][:count]
    sky = {"model": "cmb", "nside": 2, "fields": "QU", "priors": dict(priors)}
    assert new_estimator(validate_experiment({"sky": sky})).density == density


@pytest.mark.slow
@pytest.mark.usefixtures("without_ray")
def test_a_flow_is_saved_and_handed_on(tmp_path):
    store, folder = simulate(TINY, tmp_path / "data.zarr"), as_path(tmp_path / "model")

    def learned(*changes):
        return Learner(load_experiment(TINY, changes), store).learn(torch.device("cpu"))[1]

    first, maps = learned(), store.split("test").read(0).maps
    save_model(first, folder)
    assert (load_model(folder).estimator.estimate(maps) == first.estimator.estimate(maps)).all()

    more = [f"training.init_from={folder}", "training.learning_rate=1e-9"]
    second = learned(*more, "training.density=auto")
    torch.testing.assert_close(head_weights(second), head_weights(first))
    with pytest.raises(InputError, match="kind of loss and density"):
        learned(*more, "training.density=mixture")

    description = json.loads((folder / "model.json").read_text())
    (folder / "model.json").write_text(json.dumps(description | {"density": "fractions:Fraction"}))
    with pytest.raises(InputError, match="is damaged"):
        load_model(folder)
