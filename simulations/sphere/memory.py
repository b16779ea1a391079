"""Scratch arrays that cost no page faults."""

from functools import cache

import numpy as np

LARGEST_REUSED_BYTES = 31 * 2**20


@cache
def reuse_freed_memory() -> None:
    """Let the C allocator keep freed arrays for the next step, as it does in an older process.

    glibc hands back to the system all that exceeds the largest block freed so far, up to 32 MB.
    Faulting those pages in again takes up to a third of a transform's time.
    """
    np.empty(LARGEST_REUSED_BYTES, np.uint8)
