"""The information limit of an experiment, with a file for each kind of sky that has one."""

from typing import Protocol

from cmbforge.analysis.bounds.fisher import FisherBound
from cmbforge.simulations.parts import Room
from cmbforge.simulations.simulator import Simulator

BOUNDS = Room(__name__, "bound")


class Bound(Protocol):
    """It is built as a classical estimator is."""

    @classmethod
    def applies(cls, simulator: Simulator) -> bool:
        """Whether it is meant for such an experiment."""

    def compute(self) -> FisherBound:
        """The limit, and how it was found."""
