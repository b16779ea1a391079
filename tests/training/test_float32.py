import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import numpy as np
import pytest
import torch

from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.loop import fit
from cmbforge.training.recipe import Recipe

MAPS = np.ones((4, 1, 48), np.float32)
backends = torch.backends


def may_round():
    operations = (backends.cudnn.conv, backends.cuda.matmul, backends.mkldnn.matmul)
    return [operation.fp32_precision in ("tf32", "bf16") for operation in operations]


@contextmanager
def defaults():
    yield [True, False, False]


@contextmanager
def by_the_old_switch():
    torch.set_float32_matmul_precision("medium")
    try:
        yield [True, True, True]
        assert torch.get_float32_matmul_precision() == "medium"
    finally:
        torch.set_float32_matmul_precision("highest")


@contextmanager
def by_the_new_switches():
    backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision = "tf32", "ieee"
    try:
        yield [False, True, False]
    finally:
        backends.cuda.matmul.fp32_precision, backends.cudnn.conv.fp32_precision = "none", "tf32"


def watched_network(watch):
    estimator = NeuralEstimator(
        Design("nnhealpix", 2, "T", 1, {"level": (-2, 2)}, "mse", {"filters": 4})
    )
    estimator.register_forward_pre_hook(lambda *_: watch())
    return estimator


@pytest.mark.parametrize("settings", [defaults, by_the_old_switch, by_the_new_switches])
def test_nothing_is_rounded_and_the_callers_settings_are_left(settings):
    seen = []
    estimator = watched_network(lambda: seen.append(may_round()))
    data = ChunksInMemory([Samples(MAPS, np.zeros((4, 1)), np.arange(4))])
    with settings() as before:
        fit(estimator, data, data, Recipe(epochs=1))
        estimator.estimate(MAPS)
        assert may_round() == before
    assert seen == [[False] * 3] * 3  # a step, a validation and an estimate
    assert backends.cudnn.allow_tf32


def test_a_thread_that_ends_leaves_the_others_their_precision():
    began, other_ended, seen = threading.Event(), threading.Event(), []

    def outlast():
        began.set()
        other_ended.wait(60)
        seen.append(may_round())

    def start_the_slow_one():
        pool.submit(watched_network(outlast).estimate, MAPS)
        began.wait(60)

    with ThreadPoolExecutor(1) as pool:
        watched_network(start_the_slow_one).estimate(MAPS)
        other_ended.set()
    assert (seen, may_round()) == ([[False] * 3], [True, False, False])


@pytest.mark.gpu
@pytest.mark.parametrize("name", ["nnhealpix", "resnet", "graph", "planar"])
def test_a_gpu_keeps_the_digits_of_float32(name, rng):
    torch.manual_seed(0)
    estimator = NeuralEstimator(Design(name, 16, "QU", 2, {"level": (-2, 2)}, "mse"))
    maps = rng.standard_normal((64, 2, 3072), np.float32)
    on_cpu = estimator.estimate(maps)
    with by_the_old_switch():
        on_gpu = estimator.cuda().estimate(maps)
    assert np.abs(on_gpu - on_cpu).max() < 1e-5 * np.abs(on_cpu).max()
