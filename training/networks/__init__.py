"""Networks, one a file or folder, which ends with `PART = Class`.

A network is a `torch.nn.Module` built as `Class(nside=, channels=, outputs=, **options)` that
maps `(batch, channels, cells)` to `(batch, outputs)`. It receives maps of about unit variance,
unless it is `Staged` and so sees to that itself. If it asks for `fields` or `mask`, it is
given them. With `suits_half_precision = True` it trains in bfloat16 where that is safe and quick.
With `smallest_batch`, it is given no fewer maps at a time, where there are that many.
What else it may say of itself is in the protocols below: each is optional.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol, runtime_checkable

from torch import Tensor, nn

from cmbforge.simulations.channel_spectra import ChannelFactors
from cmbforge.simulations.conventions import Array, Fields
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.parts import Room, construct

NETWORKS = Room(__name__, "network")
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


class SummaryPlan(NamedTuple):
    """The size and the cost of one map's summary."""

    length: int
    seconds: float
    """Roughly, on one core."""


@runtime_checkable
class Summarising(Protocol):
    """A `Staged` and `Weighted` network whose stages are set up apart.

    What its first stage gives for a map is that map's summary, which tasks can make and store.
    """

    summary_settings: Mapping[str, Any] | None
    """Those of its options that the summaries depend on. None if they are as large as the maps."""
    is_quadratic: bool
    """Whether each number in a summary is a quadratic form in the map."""

    def plan(self, survey: Survey) -> SummaryPlan:
        """What the summaries will be like, found with no map."""

    def adapt_fixed(self, survey: Survey, maps: Tensor) -> dict[str, Tensor]:
        """Set up the first stage, and give its part of the state dict."""

    def adapt_learned(self, summaries: Tensor) -> None:
        """Set up the second stage for a sample of summaries, `(sample, number)`."""

    def summarise(self, maps: Tensor, weighted: Tensor) -> Tensor:
        """The summaries of `maps`, from what `weigh` gave."""


@runtime_checkable
class Cleans(Protocol):
    """A `Summarising` network whose summaries are the spectra between the channels.

    They depend on the weighted maps alone, and they serve its test of fit too.
    """

    fixed: nn.Module

    def channel_factors(self, summaries: Tensor) -> ChannelFactors:
        """What `(sample, number)` says of those spectra."""


class SearchHints(NamedTuple):
    """What `cmbforge tune` tries of a network, unless it is told otherwise."""

    options: Mapping[str, list[Any]]
    """Choices for each option. The first is the likeliest to do well, and is tried first."""
    rank: int = 100
    """Networks of lower rank are tried sooner."""


@runtime_checkable
class Searchable(Protocol):
    """A network's class that suggests options to a search. A built-in one is then searched."""

    search: SearchHints


@runtime_checkable
class KnowsMemory(Protocol):
    """A network's class whose memory is not that of a pixel network's activations."""

    @staticmethod
    def training_bytes(nside: int, fields: Fields) -> int:
        """Roughly what one worker needs, beyond the libraries."""


def build_network(
    name: str,
    *,
    nside: int,
    channels: int,
    outputs: int,
    fields: Fields | None = None,
    mask: Array | None = None,
    uncertain_noise: bool = False,
    splits: int = 1,
    turned: bool = False,
    **options: Any,
) -> nn.Module:
    """An untrained network.

    Args:
        name: harmonic, cleaning, nnhealpix, planar, resnet, graph, or a class of your own as
            `package.module:Name`.
        nside: The maps' resolution.
        channels: The number of maps for each sample: the fields of all channels together.
        outputs: The number of values that it gives for each sample.
        fields: T, QU or TQU. By default two maps are Q and U, three are T, Q and U, and any other
            number are T.
        mask: True where the sky is kept, `(cell,)`, NESTED.
        uncertain_noise: Whether the noise's level differs from map to map. A network that asks
            for this argument is told if so.
        splits: Into how many parts with independent noise the channels fall, one after another.
            A network that asks for it is told if there are several.
        turned: Whether birefringence or a channel's angle may mix E with B; likewise.
        **options: The network's own, as in an experiment's `model` section.

    Returns:
        A module from NESTED `(batch, channels, cells)` to `(batch, outputs)`.

    Raises:
        InputError: For an unknown name or option, or a class that is no `torch.nn.Module`.
    """
    fields = fields or _USUAL_FIELDS.get(channels, "T")
    sizes = {"nside": nside, "channels": channels, "outputs": outputs}
    offered = sizes | {"fields": fields, "mask": mask}
    unusual = {
        "uncertain_noise": uncertain_noise,
        "splits": splits > 1 and splits,
        "turned": turned,
    }
    offered |= {name: value for name, value in unusual.items() if value}
    network: nn.Module = construct(NETWORKS.find(name, nn.Module), offered, options)
    return network
