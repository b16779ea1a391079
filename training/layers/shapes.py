"""The check that a layer is given the maps it was built for."""

from torch import Tensor

from cmbforge.simulations.conventions import cell_count
from cmbforge.simulations.errors import InputError


def check_maps(maps: Tensor, nside: int, channels: int) -> None:
    """Refuse any other shape: a table of cells would silently read part of a larger map."""
    if maps.shape[1:] != (channels, cell_count(nside)):
        raise InputError(
            f"Maps shaped {tuple(maps.shape)} do not fit a layer built for nside {nside}: "
            f"pass (batch, {channels}, {cell_count(nside)})."
        )
