"""The likelihood of all the cross-spectra between channels, with parametric foregrounds."""

from cmbforge.analysis.estimators import SamplerName
from cmbforge.analysis.estimators.separated_fit import SeparatedFit
from cmbforge.analysis.separation.fitted import FittedCombination
from cmbforge.analysis.separation.parametric import ParametricForegrounds, require_frequencies
from cmbforge.analysis.separation.shared import Separation


class Multifrequency(SeparatedFit):
    """It marginalises over dust and synchrotron, with the moments of their laws."""

    def __init__(self, separation: Separation, sampler: SamplerName) -> None:
        instrument = separation.simulator.instrument
        require_frequencies(instrument)
        response = separation.response
        model = ParametricForegrounds(instrument, response)
        cleaner = FittedCombination(model, response, separation.spectra)
        super().__init__(separation, cleaner, sampler)


PART = Multifrequency
