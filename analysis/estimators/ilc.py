"""A harmonic internal linear combination, and a likelihood of its band powers."""

from cmbforge.analysis.estimators import SamplerName
from cmbforge.analysis.estimators.separated_fit import SeparatedFit
from cmbforge.analysis.separation.internal import InternalCombination
from cmbforge.analysis.separation.residual import WithResidual, learn_prior
from cmbforge.analysis.separation.shared import Separation

MEMO_NAME = "ilc_residual"


class Ilc(SeparatedFit):
    """It is blind to the foregrounds' laws, and marginalises over the residual that they leave."""

    def __init__(self, separation: Separation, sampler: SamplerName) -> None:
        response, spectra, memo = separation.response, separation.spectra, separation.memo
        combination = InternalCombination(response, spectra)
        if MEMO_NAME not in memo:
            powers, points = separation.simulated
            skies = list(map(combination, powers))
            memo[MEMO_NAME] = learn_prior(response, skies, response.signal(spectra, points))
        signals = response.signal(spectra, spectra.probes)
        super().__init__(separation, WithResidual(combination, memo[MEMO_NAME], signals), sampler)


PART = Ilc
