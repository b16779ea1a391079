"""Where an evaluation's work runs, whose functions are live objects of any size."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial

from cmbforge.platform.runtime.mapping import goes_to_ray, map_here
from cmbforge.training.threads import torch_threads

FEWEST_SECONDS = 30.0  # of one core: workers must first start, import torch and build their tables
BYTES_PER_SECOND = 3e6  # each worker keeps a copy, so a gigabyte must save five minutes


@dataclass(frozen=True)
class Spreader:
    """A `Spread` that gives Ray only what repays its sending, and does the rest in this process.

    Attributes:
        workers: The most of Ray's tasks at a time.
        has_own_code: Whether a function may run the user's classes, and so in one thread only.
        check: It is called on a worker before each item, and may raise `InputError`.
        nside: As for `map_work`.
    """

    workers: int | None = None
    has_own_code: bool = False
    check: Callable[[], object] = object
    nside: int = 0

    def __call__[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item], *, core_seconds: float
    ) -> Iterator[Result]:
        """As `Spread`. A function that does not pickle stays in this process."""
        if core_seconds > FEWEST_SECONDS and (
            self.workers or goes_to_ray(core_seconds, self.nside)
        ):
            from cmbforge.platform.runtime.tasks import can_send, map_on_ray

            if can_send(function, (core_seconds - FEWEST_SECONDS) * BYTES_PER_SECOND):
                task = partial(_after, self.check, function)
                yield from map_on_ray(task, items, workers=self.workers)
                return
        if self.has_own_code:
            yield from map(function, items)
        else:
            with torch_threads(1):
                yield from map_here(function, items, self.workers)


def _after[Item, Result](
    check: Callable[[], object], function: Callable[[Item], Result], item: Item
) -> Result:
    check()
    return function(item)
