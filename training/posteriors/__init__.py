"""What a network's outputs mean: a point, a posterior density, or the probabilities of classes.

Each is a `Head`, one a file. A file that ends with `PART = Class` is a `Density` of that name.
"""

from cmbforge.simulations.parts import Room
from cmbforge.simulations.priors import Priors
from cmbforge.training.posteriors.classes import ClassHead
from cmbforge.training.posteriors.point import PointHead
from cmbforge.training.posteriors.protocol import Density, Head, Loss

__all__ = ["DENSITIES", "Density", "Head", "Loss", "build_head", "choose_density"]

DENSITIES = Room(__name__, "density")
FLOW_FROM = 3  # parameters


def choose_density(density: str, parameters: int) -> str:
    """The name of the density that the setting `density`, which may be "auto", stands for."""
    if density != "auto":
        return density
    return "flow" if parameters >= FLOW_FROM else "mixture"


def build_head(
    loss: Loss, priors: Priors, density: str = "mixture", *, classes: bool = False
) -> Head:
    """The head that `loss` trains. With `classes`, the one parameter is a whole-number label."""
    if classes:
        return ClassHead(priors, loss)
    if loss != "posterior":
        return PointHead(priors, loss)
    head: Head = DENSITIES.find(density)(priors)
    return head
