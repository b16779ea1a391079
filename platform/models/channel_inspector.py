"""The check for strange maps of a network that cleans, which is fitted to its summaries."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from torch import Tensor

from cmbforge.analysis.cleaned_spectrum import CleanedSpectrum
from cmbforge.analysis.typicality.channel_fit import ChannelFit
from cmbforge.analysis.typicality.mixture import Mixture
from cmbforge.platform.assembly import build_sky
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.models.inspector import Inspector
from cmbforge.platform.parts.tables import Tables
from cmbforge.simulations.channel_spectra import ChannelFactors
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array
from cmbforge.simulations.priors import Parameters
from cmbforge.simulations.samples import Chunks, Samples
from cmbforge.simulations.skies import HasSpectra
from cmbforge.training.data.streams import first_samples
from cmbforge.training.estimator import NeuralEstimator
from cmbforge.training.networks import Cleans, Summarising

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FITTED, HELD_OUT, CALIBRATING = 20_000, 4000, 2000  # summaries
VARIANTS = 6  # of each sky, if it has them
BATCH = 500


@dataclass(frozen=True)
class ChannelInspector:
    """It does for such a network what an `Inspector` does for others."""

    experiment: Experiment
    estimator: NeuralEstimator
    test: ChannelFit
    spectrum: CleanedSpectrum | None
    """None if the sky's true spectra are not known."""

    @classmethod
    def fit(
        cls,
        experiment: Experiment,
        estimator: NeuralEstimator,
        train: Chunks,
        val: Chunks,
        sky: object,
    ) -> Self:
        """From summaries. `sky` is the model that they were drawn from, if any."""

        def batches(chunks: Chunks, limit: int) -> Iterator[ChannelFactors]:
            for samples in first_samples(chunks, limit):
                own = samples.maps if samples.products is None else samples.products[:, :VARIANTS]
                rows = own.reshape(-1, own.shape[-1])
                for batch in np.array_split(rows, -(-len(rows) // BATCH)):
                    yield _factors(estimator, batch)

        skies = FITTED if train.read(0).products is None else FITTED // VARIANTS
        test, spectrum = ChannelFit.fit(batches(train, skies), batches(val, HELD_OUT)), None
        if isinstance(sky, HasSpectra):
            own = first_samples(train, CALIBRATING)
            known = Samples.join([replace(each, products=None) for each in own])
            values = experiment.priors.named(known.parameters)
            if known.nuisances is not None:  # of which the sky's come first
                values |= dict(zip(experiment.sky_nuisances, known.nuisances.T, strict=False))
            truth = np.broadcast_to(
                power := _power(sky, values), (len(known.maps), *power.shape[1:])
            )
            spectrum = CleanedSpectrum.fit(_factors(estimator, known.maps), truth)
        return cls(experiment, estimator, test, spectrum)

    def arrays(self) -> dict[str, Array]:
        """All that is saved of it, by name."""
        parts = {
            "overall": self.test.overall,
            "banded": self.test.banded,
            "spectrum": self.spectrum,
        }
        each = ((name, vars(part)) for name, part in parts.items() if part)
        named = {f"{name}.{key}": array for name, own in each for key, array in own.items()}
        return named | {"usual": self.test.usual}

    @classmethod
    def from_arrays(
        cls, experiment: Experiment, estimator: NeuralEstimator, arrays: Mapping[str, Array]
    ) -> Self:
        """The inverse of `arrays`."""

        def part(name: str) -> dict[str, Array]:
            return {k.split(".")[1]: own for k, own in arrays.items() if k.startswith(f"{name}.")}

        test = ChannelFit(Mixture(**part("overall")), Mixture(**part("banded")), arrays["usual"])
        spectrum = CleanedSpectrum(**part("spectrum")) if part("spectrum") else None
        return cls(experiment, estimator, test, spectrum)

    def for_network(self, maps: Array) -> Tensor:
        """As `Inspector.for_network`."""
        return self.estimator.weigh(maps)

    def objections(self, maps: Array, weighted: Tensor | None) -> list[str | None]:
        """As `Inspector.objections`."""
        bands = enumerate(self.experiment.instrument.first_split, 1)
        names = [
            f"{c.frequency_ghz:g} GHz" if c.frequency_ghz else f"channel {n}" for n, c in bands
        ]
        fields = HARMONIC_FIELDS[self.experiment.sky.fields]
        return self.test.objections(self._seen(maps, weighted), names, fields)

    def relative_power(self, maps: Array, weighted: Tensor | None) -> None:
        """It keeps none."""

    def figure(
        self, experiment: Experiment, tables: Tables, maps: Array, posteriors: Mapping[str, Array]
    ) -> Figure:
        """As `Inspector.figure`: the cleaned spectra, beside the sky at the network's estimate."""
        from cmbforge.analysis.figures.cleaned import cleaned_figure

        skies, names = self._seen(maps[None], None), self.estimator.priors.names
        fields = HARMONIC_FIELDS[experiment.sky.fields]
        if self.spectrum is None:
            none = np.zeros((0, 0))
            return cleaned_figure(skies.edges, "", none, none, none, {}, posteriors, names)
        sky, priors = build_sky(experiment, tables), experiment.sky.parameters
        assert isinstance(sky, HasSpectra)
        values = priors.named(priors.centre[None])
        if "network" in posteriors:
            values |= experiment.priors.named(posteriors["network"].mean(axis=0, keepdims=True))
        (model,), parts = _power(sky, values), {}
        if "r" in values and "B" in fields:
            lensing = _power(sky, values | {"r": np.zeros(1)})[0, -1]
            parts = {"lensing": lensing, f"tensors, r = {values['r'][0]:.2g}": model[-1] - lensing}
        (powers,), (errors,) = self.spectrum(skies, model)
        return cleaned_figure(skies.edges, fields, powers, errors, model, parts, posteriors, names)

    def _seen(self, maps: Array, weighted: Tensor | None) -> ChannelFactors:
        network = self.estimator.network
        assert isinstance(network, Summarising)
        weighted = self.for_network(maps) if weighted is None else weighted
        return _factors(self.estimator, network.summarise(torch.as_tensor(maps), weighted))


type AnyInspector = Inspector | ChannelInspector


@torch.inference_mode()
def _factors(estimator: NeuralEstimator, summaries: Array | Tensor) -> ChannelFactors:
    assert isinstance(estimator.network, Cleans)
    on_device = torch.as_tensor(summaries, device=estimator.widening.device)
    return estimator.network.channel_factors(on_device)


def _power(sky: HasSpectra, values: Parameters) -> Array:
    """`(sample, field, ℓ)`."""
    return sky.spectra(values).diagonal(0, -2, -1).mT
