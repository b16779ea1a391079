"""A network with all it needs to go from maps in µK to parameters in their own units."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations_with_replacement
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from cmbforge.simulations.conventions import Array, Fields, cell_count
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.priors import Prior, Priors
from cmbforge.training.float32 import true_float32
from cmbforge.training.layers.rescale import Rescale
from cmbforge.training.networks import Staged, Summarising, Weighted, build_network
from cmbforge.training.posteriors import Density, Loss, build_head, choose_density

BATCH_CELLS = 2**20


@dataclass(frozen=True)
class Design:
    """All that is needed to build an estimator, as plain data."""

    network: str
    nside: int
    fields: Fields
    channels: int
    """The length of the maps' field axis."""
    priors: Mapping[str, Prior | tuple[float, float]]
    """Those from which the training skies were drawn. A pair is a uniform prior's bounds."""
    loss: Loss = "posterior"
    options: Mapping[str, Any] = field(default_factory=dict)
    mask: Array | None = None
    classes: bool = False
    """Whether the one parameter is a label: a whole number from its prior's low to its high."""
    density: str = "auto"
    """Of a posterior: "mixture", "flow", or "auto" for the flow from three parameters on."""
    uncertain_noise: bool = False
    """Whether the level of the noise is a nuisance."""
    splits: int = 1
    """The number of parts with independent noise that the channels fall into."""
    turned: bool = False
    """Whether birefringence or a channel's angle may mix E with B."""


class NeuralEstimator(nn.Module):
    """A network and its head. Maps are `(sample, channel × field, cell)`, NESTED, in µK.

    Args:
        design: What to build. The estimator must then `adapt` and be trained, or `restore`.

    Attributes:
        priors: Those of the training, whose order is that of every `parameter` axis.
        density: The design's, with "auto" settled.

    Raises:
        InputError: If there is no such network or density, or an option is wrong.
    """

    widening: Tensor

    def __init__(self, design: Design) -> None:
        super().__init__()
        self.design = design
        self.priors = Priors(design.priors)
        self.density = choose_density(design.density, len(self.priors))
        self.head = build_head(design.loss, self.priors, self.density, classes=design.classes)
        self.network = build_network(
            design.network,
            nside=design.nside,
            channels=design.channels,
            outputs=self.head.outputs,
            fields=design.fields,
            mask=design.mask,
            uncertain_noise=design.uncertain_noise,
            splits=design.splits,
            turned=design.turned,
            **design.options,
        )
        self.rescale = Rescale(design.channels)
        self.register_buffer("widening", torch.zeros(()))

    @true_float32()
    def adapt(self, survey: Survey, maps: Array) -> None:
        """Set what does not learn, from the survey and a sample of training maps."""
        sample = torch.as_tensor(maps)
        if isinstance(self.network, Staged):
            self.network.adapt(survey, sample)
        else:
            variance = sample.square().mean((0, 2)) / float(survey.mask.mean())
            self.rescale.scale = torch.where(variance > 0, variance.sqrt(), 1)[:, None]

    def forward(self, maps: Tensor) -> Tensor:
        """The network's outputs for one batch, `(batch, output)`."""
        outputs: Tensor = self.network(self.rescale(maps))
        return outputs

    def standardise(self, parameters: Array) -> Array:
        """From the parameters' own units to those of the head's loss, `(sample, parameter)`."""
        return self.head.standardise(np.asarray(parameters, dtype=float)).astype(np.float32)

    @true_float32()
    @torch.inference_mode()
    def weigh(self, maps: Array) -> Tensor:
        """The first step of a `Weighted` network, `(sample, weighting, channel × field, mode)`."""
        assert isinstance(self.network, Weighted)
        return torch.cat([self.network.weigh(batch) for batch in self._batches(maps)])

    @true_float32()
    @torch.inference_mode()
    def outputs(self, maps: Array, weighted: Tensor | None = None) -> Tensor:
        """All that the network reads off the maps, for `draws` and `log_density`.

        Args:
            maps: `(sample, channel × field, cell)`, in µK.
            weighted: What `weigh` has made of these maps, if it has been called.

        Returns:
            `(sample, output)`.
        """
        self.eval()
        if weighted is not None and isinstance(self.network, Weighted):
            return self.network.after_weighting(torch.as_tensor(maps).to(weighted), weighted)
        return torch.cat([self(batch) for batch in self._batches(maps)])

    @true_float32()
    @torch.inference_mode()
    def draws(self, outputs: Tensor, count: int, seed: int = 0) -> Array:
        """Draws from each sky's posterior.

        They come from a scrambled Sobol sequence that the skies share, so their averages settle
        sooner than those of random draws.

        Args:
            outputs: From `outputs`.
            count: How many for each sky.
            seed: One seed always gives the same draws, and two give independent ones.

        Returns:
            `(sample, count, parameter)`, in the parameters' own units and within their bounds.

        Raises:
            InputError: If the network gives no posterior, or `count` is below 1.
        """
        if count < 1:
            raise InputError(f"{count} draws cannot be made: ask for at least one.")
        return self._density().draws(outputs, count, seed, float(self.widening))

    @true_float32()
    @torch.inference_mode()
    def log_density(self, outputs: Tensor, points: Array) -> Array:
        """The natural logarithm of each sky's posterior, normalised in the parameters' own units.

        Args:
            outputs: From `outputs`.
            points: `(point, parameter)`.

        Returns:
            `(sample, point)`, which is −∞ outside the priors' bounds.

        Raises:
            InputError: If the network gives no posterior, or `points` has another shape.
        """
        points = np.asarray(points, dtype=float)
        if points.shape[1:] != (len(self.priors),):
            raise InputError(
                f"The points have the shape {points.shape}: give (point, {len(self.priors)})."
            )
        return self._density().log_density(outputs, points, float(self.widening))

    @true_float32()
    @torch.inference_mode()
    def estimate(self, maps: Array, draws: int = 512, weighted: Tensor | None = None) -> Array:
        """Posterior draws `(sample, draws, parameter)`, or points `(sample, parameter)`.

        A classifier gives probabilities, `(sample, class)`. `weighted` is as for `outputs`.
        """
        return self.head.estimate(self.outputs(maps, weighted), draws, float(self.widening))

    @property
    def batch_size(self) -> int:
        """How many maps it reads at a time."""
        values = self.design.channels * cell_count(self.design.nside)
        return max(int(getattr(self.network, "smallest_batch", 1)), BATCH_CELLS // values)

    @true_float32()
    @torch.inference_mode()
    def estimate_from(self, summaries: Array, draws: int = 512) -> Array:
        """`estimate`, from what a `Staged` network's first stage gave, `(sample, number)`."""
        assert isinstance(self.network, Staged)
        outputs = self.network.learned.eval()(torch.as_tensor(summaries).to(self.widening.device))
        return self.head.estimate(outputs, draws, float(self.widening))

    @true_float32()
    @torch.inference_mode()
    def products(self, maps: Array) -> Array:
        """`Samples.products` of `(sample, component, channel × field, cell)`.

        The network must be `Summarising` and quadratic.
        """
        network = self.network
        assert isinstance(network, Summarising)
        weighted = [self.weigh(own) for own in maps.swapaxes(0, 1)]
        unread = torch.as_tensor(maps[:, 0])
        alone = [network.summarise(unread, own) for own in weighted]

        def product(one: int, other: int) -> Tensor:
            if one == other:
                return alone[one]
            together = network.summarise(unread, weighted[one] + weighted[other])
            return together - alone[one] - alone[other]

        pairs = combinations_with_replacement(range(len(weighted)), 2)
        return torch.stack([product(*pair) for pair in pairs], dim=1).cpu().numpy()

    def restore(self, tensors: Mapping[str, Tensor]) -> None:
        """Load a saved state."""
        restore(self, tensors)

    def _batches(self, maps: Array) -> Iterator[Tensor]:
        batches = torch.as_tensor(maps).float().split(self.batch_size)
        return (batch.to(self.rescale.scale.device) for batch in batches)

    def _density(self) -> Density:
        if not isinstance(self.head, Density):
            raise InputError(
                "This network gives no posterior density: train one on continuous parameters, "
                "with training.loss: posterior."
            )
        return self.head


def restore(module: nn.Module, tensors: Mapping[str, Tensor], *, strict: bool = True) -> None:
    """Load a state, or if not `strict` a part of one, whose shapes `adapt` may have changed."""
    for name, present in module.state_dict(keep_vars=True).items():
        if name in tensors and present.shape != tensors[name].shape:
            present.data = torch.empty_like(tensors[name])
    module.load_state_dict(tensors, strict)
