"""float32 with all its digits. Left alone, cuDNN rounds convolutions to TF32, which has three."""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress

import torch

_lock = threading.Lock()
_users = 0
_callers_settings = ExitStack()


@contextmanager
def true_float32() -> Iterator[None]:
    """Switch off torch's cheaper stand-ins for float32 within a block or a decorated function.

    The switches belong to the whole process, so the last thread to leave puts them back.
    """
    global _users
    with _lock:
        if not _users:
            _switch_off(_callers_settings)
        _users += 1
    try:
        yield
    finally:
        with _lock:
            _users -= 1
            if not _users:
                _callers_settings.close()


def _switch_off(undo: ExitStack) -> None:
    """torch 2.9 added a switch for each operation, and will not read an old one at odds with it."""
    cuda, cudnn, cpu = torch.backends.cuda, torch.backends.cudnn, torch.backends.mkldnn
    named = [
        (cuda, "matmul"),
        (cudnn, "conv"),
        (cudnn, "rnn"),
        (cpu, "matmul"),
        (cpu, "conv"),
        (cpu, "rnn"),
    ]
    operations = [getattr(*name) for name in named]
    for operation in operations:
        undo.callback(setattr, operation, "fp32_precision", operation.fp32_precision)
    with suppress(RuntimeError):
        undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
        cudnn.allow_tf32 = False
    with suppress(RuntimeError):
        undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
        torch.set_float32_matmul_precision("highest")
    for operation in operations:
        operation.fp32_precision = "ieee"
