"""Every network and head gives on a GPU what it gives on the CPU."""

import copy

import numpy as np
import pytest
import torch
from scipy import stats

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.priors import Prior
from cmbforge.simulations.priors.normal import Normal
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.simulations.sphere.masks import cap_mask
from cmbforge.training.devices import working_device
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.loop import fit
from cmbforge.training.recipe import Recipe


class Skewed(Prior):
    distribution = stats.beta(2, 4, 0.5, 1)


NSIDE = 4
PRIORS = {"a": (0.5, 1.5), "b": Normal(1, 0.2), "c": Skewed()}
DESIGNS = {
    "dense": {"network": "harmonic", "loss": "posterior", "density": "flow"},
    "iterative": {"network": "harmonic", "options": {"steps": 3}, "uncertain_noise": True},
    "triples": {"network": "harmonic", "options": {"triples": 2, "pixels": 4}},
    "cleaning": {"network": "cleaning", "channels": 4},
    "nnhealpix": {"network": "nnhealpix", "options": {"dropout": 0.0}},
    "planar": {"network": "planar", "loss": "posterior", "density": "mixture"},
    "graph": {"network": "graph", "loss": "huber"},
    "resnet": {"network": "resnet", "loss": "posterior", "priors": {"n": (0, 1)}, "classes": True},
}
each_design = pytest.mark.parametrize("name", DESIGNS)


def prepared(name, **changes):
    """An adapted estimator, and 70 samples on half the sky."""
    torch.manual_seed(0)
    rng, mask = np.random.default_rng(0), cap_mask(NSIDE, 0.5)
    sizes = {"nside": NSIDE, "fields": "QU", "channels": 2, "mask": mask, "priors": PRIORS}
    estimator = NeuralEstimator(Design(**sizes | {"loss": "mse"} | DESIGNS[name] | changes))
    values = estimator.priors.draw(70, rng=rng)
    shape = (estimator.design.channels, mask.size)
    maps = values[:, :1, None] * rng.standard_normal((70, *shape)) * mask
    labels = values.round() if estimator.design.classes else values
    samples = Samples(maps.astype(np.float32), labels, np.arange(70))
    estimator.adapt(Survey(mask, np.full(shape, 0.1)), samples.maps)
    return estimator, ChunksInMemory([samples])


def assert_alike(found, expected, tolerance):
    np.testing.assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def losses_of(history):
    return [[epoch["train_loss"], epoch["val_loss"]] for epoch in history.epochs]


def test_a_device_that_does_not_work_is_refused_or_passed_over(monkeypatch):
    with pytest.raises(InputError, match="cannot use 'cuda:99'"):
        working_device("cuda:99")
    monkeypatch.setattr("torch.cuda.is_available", lambda: True)
    monkeypatch.setattr("cmbforge.training.devices.device_fault", lambda _: "no kernel image")
    assert working_device("auto") == torch.device("cpu")


@pytest.mark.gpu
@each_design
def test_training_and_estimates_follow_the_cpus(name, gpu, monkeypatch):
    monkeypatch.setattr("cmbforge.training.loop.WIDENINGS", torch.tensor([0.1]))
    on_cpu, data = prepared(name)
    on_gpu, maps = copy.deepcopy(on_cpu), data.read(0).maps[:3]
    recipe = Recipe(epochs=1, batch_size=24, learning_rate=3e-4)
    expected = losses_of(fit(on_cpu, data, data, recipe))
    assert_alike(losses_of(fit(on_gpu, data, data, recipe, device=gpu)), expected, 1e-3)

    on_gpu.load_state_dict(on_cpu.state_dict())
    assert_alike(on_gpu.estimate(maps), on_cpu.estimate(maps), 1e-4)
    if on_cpu.design.loss == "posterior" and not on_cpu.design.classes:
        points = data.read(0).parameters
        both = [each.log_density(each.outputs(maps), points) for each in (on_gpu, on_cpu)]
        assert_alike(*both, 1e-4)


@pytest.mark.gpu
@each_design
def test_a_step_does_not_wait_for_the_gpu(name):
    (estimator, data), checked = prepared(name), []

    def watch(_, fraction):
        """From the end of the fourth step of seven to that of the fifth."""
        checked.append(torch.cuda.get_sync_debug_mode())
        torch.cuda.set_sync_debug_mode("error" if round(7 * fraction) == 4 else "default")

    recipe = Recipe(epochs=1, batch_size=10, half_precision=name in ("resnet", "planar"))
    try:
        fit(estimator, data, data, recipe, device="cuda", on_progress=watch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert np.count_nonzero(checked) == 1


def test_the_losses_are_read_back_once_an_epoch(monkeypatch):
    def readings(batch_size):
        estimator, data = prepared("nnhealpix")
        items, item = [], torch.Tensor.item
        with monkeypatch.context() as patch:
            patch.setattr(torch.Tensor, "item", lambda own: items.append(1) or item(own))
            fit(estimator, data, data, Recipe(epochs=1, batch_size=batch_size))
        return len(items)

    assert readings(10) == readings(70) > 0


@pytest.mark.gpu
def test_a_resumed_training_has_the_same_dropout():
    (whole, data), checkpoints = prepared("nnhealpix", options={"dropout": 0.5}), []
    resumed, recipe = copy.deepcopy(whole), Recipe(epochs=3, batch_size=24, checkpoint_seconds=0)
    history = fit(whole, data, data, recipe, device="cuda", on_checkpoint=checkpoints.append)
    again = fit(resumed, data, data, recipe, device="cuda", checkpoint=checkpoints[3])
    assert_alike(losses_of(again), losses_of(history), 1e-4)
