"""The inverse-covariance weighting by conjugate gradients, for any resolution."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from cmbforge.simulations.conventions import Fields
from cmbforge.simulations.instrument.survey import Survey
from cmbforge.simulations.sphere.transform import synthesise
from cmbforge.simulations.weighting.wiener import WienerFilter, batch_size
from cmbforge.training.networks.harmonic.weighting import Weighting

EVEN_STEPS = 5  # what a whole sky of even depth usually takes


class IterativeWeighting(Weighting):
    """A `WienerFilter` for each typical spectrum. `steps` may be left to the filter.

    Its state is all that makes those filters. They are built when first needed.
    """

    is_exact = False
    spectra: Tensor
    """`(weighting, ℓ, channel × field)`."""
    schedules: Tensor
    """`(weighting, step, 2)`. One that is shorter than the others ends in zeros."""

    def __init__(
        self, nside: int, lmax: int, fields: Fields, channels: int, steps: int | None = None
    ) -> None:
        super().__init__(nside, lmax, fields, channels)
        rows, self.steps = len(self.cell_weights), steps
        self.smallest_batch = batch_size(rows, lmax)
        self.register_buffer("spectra", torch.ones(1, lmax + 1, rows))
        self.register_buffer("schedules", torch.tensor([[[1.0, 0.0]]]))
        self._filters: list[WienerFilter] = []
        self.register_load_state_dict_post_hook(_forget_filters)  # type: ignore[no-untyped-call]

    def adapt(self, survey: Survey, maps: Tensor, weightings: int | None) -> None:
        """Find each filter's steps. `maps` give the spectra if the survey has none."""
        if survey.spectra is None:
            survey = survey.measured(maps.numpy(), self.fields)
        assert survey.spectra is not None
        typical = self.typical(survey, survey.spectra, weightings)
        shared = survey.filter(self.fields, lmax=self.lmax)
        spectra = survey.with_free_dipole(typical[..., : shared.lmax + 1], self.fields, 1)
        self.cell_weights = torch.as_tensor(shared.weights)
        self.spectra = torch.as_tensor(spectra.mT, dtype=torch.float32).contiguous()
        self._filters = [self._filter(own, None) for own in self.spectra]
        schedules = [torch.as_tensor(each.schedule) for each in self._filters]
        self.schedules = torch.nn.utils.rnn.pad_sequence(schedules, batch_first=True)

    def forward(self, maps: Tensor) -> Tensor:
        """`(batch, weighting, channel × field, mode)`, in float32."""
        if not self._filters:
            self._filters = list(map(self._filter, self.spectra, self.schedules, strict=True))
        modes = (self.lmax + 1) ** 2
        each = [_Filtered.apply(maps, wiener) for wiener in self._filters]
        return torch.stack([functional.pad(own, (0, modes - own.shape[-1])) for own in each], 1)

    def _filter(self, spectra: Tensor, schedule: Tensor | None) -> WienerFilter:
        weights, covariance = self.cell_weights.cpu().numpy(), spectra.diag_embed().double().cpu()
        known = None if schedule is None else schedule[schedule[:, 0] != 0].cpu().numpy()
        return WienerFilter(self.fields, weights, covariance.numpy(), self.steps, schedule=known)

    def _seconds(self, survey: Survey) -> float:
        flat = np.ones((len(self.cell_weights), self.lmax + 1)) if survey.spectra is None else None
        steps = self.steps or (EVEN_STEPS if survey.is_even else None)
        return survey.filter(self.fields, flat, lmax=self.lmax, steps=steps).seconds

    def _synthesise(self, coefficients: Tensor) -> Tensor:
        maps = synthesise(coefficients.detach().cpu().numpy(), self.nside)
        return torch.as_tensor(maps).to(coefficients)


class _Filtered(torch.autograd.Function):
    """On the CPU it runs on numpy, and so shares its tables with the classical estimators."""

    @staticmethod
    def forward(context: Any, maps: Tensor, wiener: WienerFilter) -> Any:
        context.wiener = wiener
        if maps.is_cpu:
            return torch.from_numpy(wiener(maps.detach().float().numpy(), np))
        with torch.autocast(maps.device.type, enabled=False):
            return wiener(maps.detach(), torch)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        maps = context.wiener.transposed(gradient.cpu().numpy())
        return torch.as_tensor(maps).to(gradient), None


def _forget_filters(weighting: IterativeWeighting, _: object) -> None:
    weighting._filters = []
