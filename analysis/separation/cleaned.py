"""What is left of one sky's band powers once its channels are combined."""

from typing import NamedTuple, Protocol

from cmbforge.simulations.conventions import Array

LEAST_KEPT = 0.1  # of a slot's modes, however freely the weights were fitted to them


class Cleaned(NamedTuple):
    """power ~ (CMB + noise + doubt · z) χ²_ν / ν, for z of unit normals. Each is `(slot,)`."""

    power: Array
    freedom: Array
    """ν."""
    noise: Array
    """With as much of the foregrounds as is known to be left."""
    doubt: Array
    """The error of `noise`, as independent shapes, `(slot, shape)`."""
    shift: Array | float = 0.0
    """If `noise` is quoted at some z other than 0, doubt · z there. The mean is less by that."""


class Cleaner(Protocol):
    """A way to combine the channels."""

    def __call__(self, powers: Array) -> Cleaned:
        """From one sky's `(slot, row, row)`."""


def kept_share(leverage: Array) -> Array:
    """The share of each slot's power and modes that survives weights fitted to the sky itself.

    They cancel whatever of the CMB happens to resemble the channels' differences, which is
    the ILC bias. The `leverage` of that regression is the share which they take.
    """
    kept: Array = (1 - leverage).clip(LEAST_KEPT)
    return kept
