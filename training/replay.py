"""Work on a GPU as a CUDA graph. Python takes longer to ask for a small kernel than it runs."""

from collections import deque
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

REHEARSALS = 2  # in which libraries choose their kernels, and gradients get their memory
CALLS_AHEAD = 8  # of the GPU, which bounds the batches that wait in memory


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    arguments: list[Tensor]
    result: Tensor


class Replay:
    """Calls `function` by recording its kernels once for each shape of arguments.

    The function must run the same kernels each time, and never read a number back from the GPU.
    Extra calls must do no harm, and any tensor that it keeps must be changed in place.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device) -> None:
        self._function, self._device = function, device
        self._recordings: dict[tuple[torch.Size, ...], _Recording] = {}
        self._memory = torch.cuda.graph_pool_handle()
        self._under_way: deque[torch.cuda.Event] = deque()

    def __call__(self, *arguments: Tensor) -> Tensor:
        """The function's result, which the next call overwrites."""
        shapes = tuple(argument.shape for argument in arguments)
        with torch.cuda.device(self._device):
            if shapes not in self._recordings:
                self._recordings[shapes] = self._record([each.clone() for each in arguments])
            recording = self._recordings[shapes]
            for recorded, argument in zip(recording.arguments, arguments, strict=True):
                recorded.copy_(argument)
            recording.graph.replay()
            self._under_way.append(torch.cuda.current_stream().record_event())
        if len(self._under_way) > CALLS_AHEAD:
            self._under_way.popleft().synchronize()
        return recording.result

    def _record(self, arguments: list[Tensor]) -> _Recording:
        graph, stream = torch.cuda.CUDAGraph(), torch.cuda.Stream()
        stream.wait_stream(torch.cuda.current_stream())
        # A resumed training records again, and must draw the same random numbers afterwards.
        with torch.cuda.stream(stream), torch.random.fork_rng([self._device]):
            for _ in range(REHEARSALS):
                self._function(*arguments)
        torch.cuda.current_stream().wait_stream(stream)
        # Another thread is sending batches meanwhile.
        with torch.cuda.graph(graph, self._memory, stream, capture_error_mode="thread_local"):
            result = self._function(*arguments)
        return _Recording(graph, arguments, result)
