"""The training loop. Where `torch.distributed` is set up, the workers share each batch."""

import copy
import math
import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from typing import Any

import numpy as np
import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel

from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.symmetries import Symmetry
from cmbforge.simulations.samples import Chunks, Samples
from cmbforge.simulations.sphere.memory import reuse_freed_memory
from cmbforge.training.checkpoint import Checkpoints
from cmbforge.training.data.fixed_stage import FixedStage
from cmbforge.training.data.spool import Spool
from cmbforge.training.data.streams import (
    Batch,
    Batches,
    Mix,
    Prefetch,
    Share,
    even_split,
    in_order,
    joined,
    shuffled_windows,
)
from cmbforge.training.devices import send
from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.float32 import true_float32
from cmbforge.training.history import History
from cmbforge.training.networks import Staged
from cmbforge.training.recipe import Recipe
from cmbforge.training.threads import map_in_torch_threads, torch_threads

WIDENINGS = torch.arange(-0.1, 0.31, 0.01)  # in ln σ
EXPECTED_WIDENING = 0.05
GPU_BATCH_BYTES = 2**25  # of maps in a fixed stage, whose many small kernels one chunk cannot fill


class Diverged(InputError):
    """The loss ceased to be a number before there were any weights to keep."""


def worker_rank() -> int:
    """This worker's number, which is 0 if it is alone."""
    return distributed.get_rank() if distributed.is_initialized() else 0


def _ignore(*_: Any) -> None:
    pass


@true_float32()
def fit(
    estimator: NeuralEstimator,
    train: Chunks,
    val: Chunks,
    recipe: Recipe,
    *,
    device: torch.device | str = "cpu",
    symmetries: Sequence[Symmetry] = (),
    summarised: bool = False,
    mix: Mix | None = None,
    milestones: Sequence[float] = (),
    checkpoint: bytes | None = None,
    on_checkpoint: Callable[[bytes], None] | None = None,
    on_progress: Callable[[str, float], None] = _ignore,
    on_validation: Callable[[History], None] = _ignore,
) -> History:
    """Train an adapted estimator, and leave it with the weights of its best epoch.

    `symmetries` augment the maps of a network that works on pixels. If `summarised`, the chunks
    hold what a `Staged` network's first stage gives, which `mix` may renew in each epoch.

    `on_checkpoint` receives a
    state that `checkpoint` resumes from. `on_progress` receives a few words on what is happening,
    and the fraction of the training that is done. `on_validation` is called after each epoch, and
    at the fractions that are `milestones`.
    """
    reuse_freed_memory()
    loop = _Loop(estimator.to(device), recipe, train, torch.device(device), on_progress, summarised)
    loop.mix = mix
    loop.milestones, loop.on_validation = milestones, on_validation
    if checkpoint is not None:
        loop.history, loop.best = loop.checkpoints.restore(checkpoint, random=loop.rank == 0)
    with ExitStack() as stack:
        own_train = loop.prepare(train, stack, training=True)
        own_val = loop.prepare(val, stack, training=False)
        if loop.fixed is not None and estimator.network.learns_little:
            stack.enter_context(torch_threads(1))
        loop.run(own_train, own_val, () if loop.fixed else symmetries, on_checkpoint)
    return loop.history


class _Loop:
    milestones: Sequence[float]
    on_validation: Callable[[History], None]
    mix: Mix | None

    def __init__(
        self,
        estimator: NeuralEstimator,
        recipe: Recipe,
        train: Chunks,
        device: torch.device,
        on_progress: Callable[[str, float], None],
        summarised: bool,
    ) -> None:
        self.summarised = summarised
        self.estimator, self.recipe, self.device = estimator, recipe, device
        self.on_progress = on_progress
        self.shared = distributed.is_initialized()
        self.rank = worker_rank()
        self.workers = distributed.get_world_size() if self.shared else 1
        self.fixed, self.model = _stages(estimator, train, device, summarised)
        self.batch_sizes = _batch_sizes(sum(train.sizes), recipe.batch_size, self.workers)
        self.optimiser = torch.optim.AdamW(
            self.model.parameters(),
            recipe.learning_rate,
            weight_decay=recipe.weight_decay,
            fused=True,
        )
        self.checkpoints = Checkpoints(self.model, self.optimiser, train, device)
        self.progress = 0.0
        self.history = History()
        self.loss_sum = torch.zeros((), dtype=torch.float64, device=device)
        self.best: dict[str, Tensor] = {}
        self.prefetch: Prefetch[Any] = Prefetch()
        self.clock = time.perf_counter()

    def prepare(self, chunks: Chunks, stack: ExitStack, *, training: bool) -> Chunks:
        """This worker's share, already through the fixed stage if the network has one."""
        share = Share(chunks, self.rank, self.workers)
        if self.fixed is None:
            return share
        if self.summarised:
            return stack.enter_context(closing(Spool(self.prefetch(in_order(share)))))
        transform = self.fixed if training else self.fixed.without_response
        label = f"transforming {'training' if training else 'validation'} maps"

        def transformed() -> Iterator[Samples]:
            if self.device.type == "cpu":
                results = map_in_torch_threads(transform, self.prefetch(in_order(share)))
            else:
                results = map(transform, self.prefetch(joined(in_order(share), GPU_BATCH_BYTES)))
            done, total = 0, sum(share.sizes)
            for samples in results:
                self.on_progress(f"{label}, {done / total:.0%}", 0)
                done += len(samples.maps)
                yield samples

        return stack.enter_context(closing(Spool(transformed())))

    def run(
        self,
        train: Chunks,
        val: Chunks,
        symmetries: Sequence[Symmetry],
        save: Callable[[bytes], None] | None,
    ) -> None:
        model = self.model
        if self.workers > 1:
            model = DistributedDataParallel(model, broadcast_buffers=False)
        steps = len(self.batch_sizes)
        first_epoch, done = divmod(self.history.steps, steps)
        seed = [self.recipe.seed, self.rank]
        windows = shuffled_windows(
            train, self.estimator.priors, seed, first_epoch, symmetries, self.mix
        )
        with closing(windows), closing(self._sent(windows)) as ahead:
            batches = Batches(ahead)
            for sizes in self.batch_sizes[:done]:
                batches.take(sizes[self.rank])
            saved = time.perf_counter()
            self.loss_sum.fill_(self.history.loss_sum)
            self._measure_progress()
            while not self._finished():
                sizes = self.batch_sizes[self.history.steps % steps]
                self._step(model, *batches.take(sizes[self.rank]), sum(sizes))
                self._measure_progress()
                if self.history.steps % steps == 0 or self.progress == 1:
                    self._end_epoch(val)
                self._pass_milestones(val)
                due = time.perf_counter() - saved >= self.recipe.checkpoint_seconds
                if save and due and self.rank == 0:
                    self.history.loss_sum = self.loss_sum.item()
                    save(self.checkpoints.save(self.history, self.best))
                    saved = time.perf_counter()
                self.on_progress(self._status(), self.progress)
        self.model.load_state_dict(self.best)
        if self.estimator.design.loss == "posterior":
            self._calibrate(val)

    def _status(self) -> str:
        if not self.history.epochs:
            return "first epoch"
        return "epoch {epoch}, validation loss {val_loss:.4g}".format(**self.history.epochs[-1])

    def _finished(self) -> bool:
        epochs, patience = len(self.history.epochs), self.recipe.patience
        stalled = patience and epochs and epochs - self.history.best_epoch >= patience
        cut_short = self.history.diverged or self.history.out_of_time
        return bool(stalled) or cut_short or epochs >= self.recipe.epochs

    def _measure_progress(self) -> None:
        """By the steps or by the first worker's clock, whichever is further on."""
        self._read_clock()
        self.progress = self.history.steps / (len(self.batch_sizes) * self.recipe.epochs)
        if self.recipe.minutes:
            seconds = torch.tensor(self.history.seconds)
            if self.shared:
                distributed.broadcast(seconds, 0)
            self.progress = min(1.0, max(self.progress, seconds.item() / 60 / self.recipe.minutes))

    def _sent(self, batches: Iterator[Batch]) -> Generator[tuple[Tensor, Tensor]]:
        """Inputs and standardised parameters, which another thread has sent to the device."""
        standardise, device = self.estimator.standardise, self.device
        return self.prefetch(
            (send(inputs, device), send(standardise(parameters), device))
            for inputs, parameters in batches
        )

    def _step(self, model: nn.Module, inputs: Tensor, truth: Tensor, total: int) -> None:
        """It reads nothing back from the device, so Python can run ahead of a GPU."""
        if not model.training:
            model.train()
        val_losses = [epoch["val_loss"] for epoch in self.history.epochs]
        self.optimiser.param_groups[0]["lr"] = self.recipe.rate(self.progress, val_losses)
        self.optimiser.zero_grad()
        with torch.autocast(self.device.type, torch.bfloat16, self.recipe.half_precision):
            outputs = model(inputs)
        losses = self.estimator.head.loss(outputs.float(), truth)
        # Gradients are averaged over workers, whose parts of the batch may differ in size.
        (losses.sum() * (self.workers / total)).backward()
        if self.estimator.design.loss == "posterior":
            # A sample far outside a narrow posterior has an unbounded gradient.
            nn.utils.clip_grad_norm_(self.optimiser.param_groups[0]["params"], 1, foreach=True)
        self.optimiser.step()
        self.history.steps += 1
        self.loss_sum += losses.detach().mean()

    def _end_epoch(self, val: Chunks) -> None:
        history = self.history
        val_loss, val_error = self._validate(val)[0].tolist()
        steps = history.steps - len(history.epochs) * len(self.batch_sizes)
        history.out_of_time = (
            self.progress == 1 and history.steps < len(self.batch_sizes) * self.recipe.epochs
        )
        if not math.isfinite(val_loss):
            if not history.epochs:
                raise Diverged("Training diverged: lower training.learning_rate.")
            history.diverged = True
            return
        self._read_clock()
        history.epochs.append(
            {
                "epoch": len(history.epochs) + 1,
                "train_loss": self.loss_sum.item() / steps,
                "val_loss": val_loss,
                "val_error": val_error,
                "learning_rate": self.optimiser.param_groups[0]["lr"],
                "seconds": history.seconds,
            }
        )
        history.loss_sum = 0.0
        self.loss_sum.zero_()
        if history.best_epoch == len(history.epochs):
            self.best = copy.deepcopy(self.model.state_dict())
        self.on_validation(history)

    def _pass_milestones(self, val: Chunks) -> None:
        passed = self.history.milestones
        if due := sum(self.progress >= fraction for fraction in self.milestones[len(passed) :]):
            passed += [float(self._validate(val)[0][-1])] * due
            self.on_validation(self.history)

    @torch.no_grad()
    def _validate(self, val: Chunks, widenings: Sequence[float] = (0.0,)) -> tuple[Tensor, int]:
        """The mean loss at each widening of the posteriors, then the mean error; and the count."""
        self.model.eval()
        head = self.estimator.head
        totals = torch.zeros(len(widenings) + 2, dtype=torch.float64, device=self.device)
        for inputs, truth in self._sent((own.maps, own.parameters) for own in in_order(val)):
            outputs = self.model(inputs)
            for index, widening in enumerate(widenings):
                totals[index] += head.loss(outputs, truth, widening).sum()
            totals[-2] += head.error(outputs, truth).sum()
            totals[-1] += len(truth)
        if self.shared:
            distributed.all_reduce(totals)
        return (totals[:-1] / totals[-1]).cpu(), int(totals[-1])

    def _calibrate(self, val: Chunks) -> None:
        """A network is a little too sure of itself on maps that it did not train on. Undo that."""
        means, count = self._validate(val, WIDENINGS.tolist())
        penalty = (WIDENINGS / EXPECTED_WIDENING) ** 2 / 2  # so that a few maps move it little
        self.estimator.widening.fill_(WIDENINGS[(count * means[:-1] + penalty).argmin()].item())

    def _read_clock(self) -> None:
        now = time.perf_counter()
        self.history.seconds += now - self.clock
        self.history.waiting_seconds += self.prefetch.waited
        self.clock, self.prefetch.waited = now, 0.0


def _stages(
    estimator: NeuralEstimator, train: Chunks, device: torch.device, summarised: bool
) -> tuple[FixedStage | None, nn.Module]:
    """The part worth computing once for each map, if there is one, and the rest."""
    network = estimator.network
    if isinstance(network, Staged):
        fixed = FixedStage(network.fixed, estimator.priors, device)
        if summarised or fixed.suits(train):
            head = estimator.head
            if isinstance(head, nn.Module) and any(True for _ in head.parameters()):
                return fixed, _WithHead(network.learned, head)
            return fixed, network.learned
    return None, estimator


class _WithHead(nn.Module):
    """A network's second stage, holding the head so that its weights are learned alongside."""

    def __init__(self, learned: nn.Module, head: nn.Module) -> None:
        super().__init__()
        self.learned, self.head = learned, head

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.learned(inputs)
        return outputs


def _batch_sizes(samples: int, batch_size: int, workers: int) -> list[list[int]]:
    """How many samples each worker takes at each step of an epoch. None ever takes none."""
    shares = np.diff(even_split(samples, workers))
    steps = min(math.ceil(samples / batch_size), shares.min())
    if steps == 0:
        raise InputError(f"{workers} workers cannot share {samples} maps: use fewer workers.")
    sizes = np.transpose([np.diff(even_split(share, steps)) for share in shares])
    return list(sizes.tolist())
