import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.samples import ChunksInMemory, Samples
from cmbforge.training.estimator import Design, NeuralEstimator
from cmbforge.training.loop import fit
from cmbforge.training.recipe import Recipe


def offsets(count, seed):
    """Unit noise in 48 cells about a level, whose posterior has σ = 1 / √48."""
    rng = np.random.default_rng(seed)
    level = rng.uniform(-2, 2, (count, 1))
    maps = (level[..., None] + rng.standard_normal((count, 1, 48))).astype(np.float32)
    samples = Samples(maps, level, np.arange(count))
    return ChunksInMemory([samples[start : start + 100] for start in range(0, count, 100)])


def small_network(loss="mse", dropout=0.0):
    torch.manual_seed(0)
    options = {"filters": 4, "dropout": dropout}
    return NeuralEstimator(Design("nnhealpix", 2, "T", 1, {"level": (-2, 2)}, loss, options))


def weights_of(estimator):
    return torch.nn.utils.parameters_to_vector(estimator.parameters()).detach().cpu()


@pytest.mark.slow
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_posterior_reaches_the_known_width_and_covers(device):
    estimator = small_network("posterior")
    fit(estimator, offsets(8000, 0), offsets(500, 1), Recipe(epochs=8), device=device)
    test = Samples.join(offsets(2000, 2).chunks)
    draws = estimator.estimate(test.maps)

    assert np.std(draws.mean(1) - test.parameters) == pytest.approx(48**-0.5, rel=0.1)
    ranks = np.mean(draws < test.parameters[:, None], axis=1)
    assert np.mean(np.abs(ranks - 0.5) < 0.34) == pytest.approx(0.68, abs=0.04)


@pytest.mark.parametrize("schedule", ["one_cycle", "plateau"])
def test_resuming_in_mid_epoch_ends_at_the_same_weights(schedule):
    recipe = Recipe(epochs=3, batch_size=64, schedule=schedule, checkpoint_seconds=0)
    data = offsets(450, 0), offsets(50, 1)
    whole, resumed, checkpoints = small_network(dropout=0.2), small_network(dropout=0.2), []
    history = fit(whole, *data, recipe, on_checkpoint=checkpoints.append)
    again = fit(resumed, *data, recipe, checkpoint=checkpoints[10])

    assert torch.equal(weights_of(whole), weights_of(resumed))
    assert [e["train_loss"] for e in again.epochs] == [e["train_loss"] for e in history.epochs]


def checkpoint_of(estimator, train):
    saved = []
    recipe = Recipe(epochs=2, checkpoint_seconds=0)
    fit(estimator, train, offsets(10, 1), recipe, on_checkpoint=saved.append)
    return saved[0]


def saved_by_torch(content):
    buffer = io.BytesIO()
    torch.save(content, buffer)
    return buffer.getvalue()


def test_a_foreign_checkpoint_is_refused_and_none_of_it_runs(tmp_path):
    class Code:
        def __reduce__(self):
            return (tmp_path / "ran").touch, ()

    estimator, train = small_network(), offsets(100, 0)
    own = checkpoint_of(estimator, train)
    weights = torch.load(io.BytesIO(own))["model"].values()
    at = own.index(max(weights, key=torch.numel).numpy().tobytes())
    foreign = {
        "empty": b"",
        "text": b"my notes",
        "cut short": own[: len(own) // 2],
        "a flipped bit": own[:at] + bytes([own[at] ^ 1]) + own[at + 1 :],
        "a tensor": saved_by_torch(torch.zeros(3)),
        "weights alone": saved_by_torch(estimator.state_dict()),
        "another network": checkpoint_of(small_network("posterior"), train),
        "other maps": checkpoint_of(small_network(), offsets(100, 5)),
        "code": saved_by_torch({"model": Code()}),
        "a pickle": pickle.dumps(Code()),
    }
    for kind, checkpoint in foreign.items():
        with pytest.raises(InputError, match=r"move checkpoint\.pt out"):
            fit(small_network(), train, offsets(10, 1), Recipe(epochs=2), checkpoint=checkpoint)
            pytest.fail(kind)
    assert not (tmp_path / "ran").exists()


def test_overfitting_cuts_the_rate_stops_early_and_keeps_the_best_weights():
    train = offsets(100, 0)
    contrary = Samples(train.read(0).maps, -train.read(0).parameters, np.arange(100))
    estimator = small_network()
    recipe = Recipe(epochs=50, batch_size=50, learning_rate=1e-3, schedule="plateau", patience=8)
    history = fit(estimator, train, ChunksInMemory([contrary]), recipe)

    assert (history.best_epoch, len(history.epochs)) == (1, 9)
    assert [e["learning_rate"] for e in history.epochs] == pytest.approx([1e-3] * 6 + [1e-4] * 3)
    error = estimator.standardise(estimator.estimate(contrary.maps) - contrary.parameters)
    assert np.mean(error**2) == pytest.approx(history.epochs[0]["val_loss"], rel=1e-4)


def test_divergence_is_named():
    with pytest.raises(InputError, match="Training diverged"):
        fit(small_network(), offsets(100, 0), offsets(10, 1), Recipe(learning_rate=1e30))


def staged_flow():
    """Its head has weights, which lie outside the network."""
    torch.manual_seed(0)
    design = Design("harmonic", 2, "T", 1, {"level": (-2, 2)}, density="flow")
    estimator = NeuralEstimator(design)
    estimator.adapt(Survey(np.ones(48, bool)), offsets(100, 0).read(0).maps)
    return estimator


def gradient_of_one_step(estimator, samples=7):
    fit(estimator, offsets(samples, 0), offsets(5, 1), Recipe(epochs=1, batch_size=samples))
    return torch.cat([weight.grad.flatten() for weight in estimator.parameters()])


def work(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meet", rank=rank, world_size=2)
    torch.save(
        [gradient_of_one_step(make()) for make in (small_network, staged_flow)],
        folder / f"{rank}.pt",
    )


@pytest.mark.slow
def test_two_workers_with_unequal_shares_give_the_gradient_of_one(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    script = f"import runpy, sys, pathlib; runpy.run_path({__file__!r})['work']"
    script += "(int(sys.argv[1]), pathlib.Path(sys.argv[2]))"
    workers = [subprocess.Popen([sys.executable, "-c", script, rank, tmp_path]) for rank in "01"]
    assert [worker.wait(120) for worker in workers] == [0, 0]

    alone = [gradient_of_one_step(make()) for make in (small_network, staged_flow)]
    for rank in range(2):
        shared = torch.load(tmp_path / f"{rank}.pt")
        torch.testing.assert_close(shared, alone, rtol=0, atol=1e-5)


def test_the_one_cycle_schedule_is_torchs():
    optimiser = torch.optim.SGD([torch.zeros(1, requires_grad=True)])
    theirs = torch.optim.lr_scheduler.OneCycleLR(optimiser, 0.01, 2000, pct_start=0.15)
    for step in range(2000):
        ours = Recipe(learning_rate=0.01).rate(step / 2000, [])
        assert ours == pytest.approx(theirs.get_last_lr()[0], abs=6e-5)
        optimiser.step()
        theirs.step()


def test_a_limit_on_time_runs_the_whole_schedule_and_passes_the_milestones(monkeypatch):
    seconds = [0.0]
    monkeypatch.setattr("cmbforge.training.loop.time.perf_counter", lambda: seconds[0])
    history = fit(
        small_network(),
        offsets(1000, 0),
        offsets(50, 1),
        Recipe(epochs=100, batch_size=20, minutes=1.25),
        milestones=[0.1, 0.5],
        on_progress=lambda *_: seconds.append(seconds.pop() + 1),
    )

    assert (history.steps, len(history.epochs), history.out_of_time) == (76, 2, True)
    assert history.epochs[-1]["learning_rate"] < 1e-5
    assert history.milestones[0] > history.milestones[1] > history.epochs[-1]["val_error"]
