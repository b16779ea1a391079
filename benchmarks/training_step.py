"""A float32 training step of the first paper's network, against its gather and Conv1d form.

Forward, backward and Adam at nside 16 and batch 32, on one core: python benchmarks/training_step.py
"""

import statistics
import time
from collections.abc import Callable

import torch
from torch import nn
from torch.nn import functional

from cmbforge.simulations.conventions import cell_count
from cmbforge.training.layers.reference import gather_network
from cmbforge.training.networks.nnhealpix import NNHealpix

NSIDE = 16
BATCH = 32
FILTERS = 32
MATMUL_SIZE = 1024
ROUNDS = 4
CALLS_PER_ROUND = 4


def training_step(network: nn.Module, channels: int) -> Callable[[], None]:
    maps, targets = torch.randn(BATCH, channels, cell_count(NSIDE)), torch.randn(BATCH, 1)
    optimiser = torch.optim.Adam(network.parameters())

    def step() -> None:
        optimiser.zero_grad()
        functional.mse_loss(network(maps), targets).backward()
        optimiser.step()

    return step


def median_seconds(*calls: Callable[[], object]) -> list[float]:
    """The CPU time of each call. They take turns, so that a change in load touches all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(ROUNDS):
        for call, record in zip(calls, times, strict=True):
            call()
            for _ in range(CALLS_PER_ROUND):
                start = time.process_time()
                call()
                record.append(time.process_time() - start)
    return [statistics.median(record) for record in times]


def direct_operations(channels: int) -> int:
    """The arithmetic of one step's convolutions as direct sums; Winograd's method does less."""
    later_cells = sum(cell_count(NSIDE >> level) for level in range(1, NSIDE.bit_length() - 1))
    first = 2 * cell_count(NSIDE) * channels  # the output and the weights' gradient
    later = 3 * later_cells * FILTERS  # and the input's gradient
    return 2 * 9 * FILTERS * BATCH * (first + later)


def main() -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    matrix = torch.randn(MATMUL_SIZE, MATMUL_SIZE)
    print("channels  gather ms  cmbforge ms  ratio  direct-equivalent GFLOPS  matmul GFLOPS")
    for channels in (1, 2):
        gather, ours, matmul = median_seconds(
            training_step(gather_network(NSIDE, channels, 1), channels),
            training_step(NNHealpix(nside=NSIDE, channels=channels, outputs=1), channels),
            lambda: matrix @ matrix,
        )
        print(
            f"{channels:8}  {1e3 * gather:9.1f}  {1e3 * ours:11.1f}  {gather / ours:5.2f}"
            f"  {direct_operations(channels) / ours / 1e9:24.1f}"
            f"  {2 * MATMUL_SIZE**3 / matmul / 1e9:13.1f}"
        )


if __name__ == "__main__":
    main()
