"""Networks, one a file or folder.

A network is a `torch.nn.Module` built as `Class(nside=, channels=, outputs=, **options)` that
maps `(batch, channels, cells)` to `(batch, outputs)`. It receives maps of about unit variance,
unless it is `Staged` and so sees to that itself. If it asks for `fields` or `mask`, it is
given them. With `suits_half_precision = True` it trains in bfloat16 where that is safe and quick.
"""

from typing import Any, Protocol, runtime_checkable

from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.parts import construct, load_plugin, nearest
from cmbforge.training.data.survey import Survey

NETWORKS = {
    "harmonic": "cmbforge.training.networks.harmonic:Harmonic",
    "nnhealpix": "cmbforge.training.networks.nnhealpix:NNHealpix",
    "planar": "cmbforge.training.networks.planar:Planar",
    "resnet": "cmbforge.training.networks.resnet:ResNet",
    "graph": "cmbforge.training.networks.graph:Graph",
}
_USUAL_FIELDS: dict[int, Fields] = {2: "QU", 3: "TQU"}


@runtime_checkable
class Staged(Protocol):
    """A network whose first stage has nothing to learn, so that a map need pass it only once."""

    fixed: nn.Module
    learned: nn.Module
    learns_little: bool
    """Whether the second stage is so small that one thread runs it quickest."""

    def adapt(self, survey: Survey, maps: Tensor) -> None:
        """Set up both stages for a survey and a sample of its maps, before training."""


@runtime_checkable
class Weighted(Protocol):
    """A network that begins with a linear weighting, which the check for strange maps can share.

    It has only methods, as `isinstance` does not see the modules within a module.
    """

    def weigh(self, maps: Tensor) -> Tensor:
        """From maps in µK to coefficients `(batch, weighting, channel × field, mode)`."""

    def after_weighting(self, maps: Tensor, weighted: Tensor) -> Tensor:
        """What `forward` gives for `maps`, without weighting them again."""


def build_network(
    name: str,
    *,
    nside: int,
    channels: int,
    outputs: int,
    fields: Fields | None = None,
    mask: Array | None = None,
    **options: Any,
) -> nn.Module:
    """A network by name, or a class of the user's own as `package.module:Name`.

    Unless `fields` says otherwise, two channels are Q and U, and three are T, Q and U.
    """
    if ":" not in name and name not in NETWORKS:
        raise InputError(f"There is no network '{name}': {nearest(name, NETWORKS)}")
    fields = fields or _USUAL_FIELDS.get(channels, "T")
    sizes = {"nside": nside, "channels": channels, "outputs": outputs}
    offered = sizes | {"fields": fields, "mask": mask}
    kind = load_plugin(NETWORKS.get(name, name))
    if not issubclass(kind, nn.Module):
        raise InputError(f"'{name}' is no network: make it a subclass of torch.nn.Module.")
    network: nn.Module = construct(kind, offered, options)
    return network
