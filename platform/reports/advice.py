"""What to try when a network is far from the limit."""

import inspect
from collections.abc import Mapping, Sequence

import numpy as np

from cmbforge.analysis.scoring.comparison import Evaluation
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.training.networks import Cleans, Weighted

OVERFITTING = 0.1  # the validation loss's excess: in nats for a posterior, and else as a share
BEHIND_A_GALAXY = "The network is far from the forecast. Behind a Galaxy, try model.name=cleaning."
WIDE_PRIOR = 10  # its σ over the limit's error


def advice(
    evaluation: Evaluation,
    experiment: Experiment,
    network: object,
    history: Sequence[Mapping[str, float]],
) -> str | None:
    """Two sentences, or None unless the network is surely far from the limit.

    `history` has a row an epoch, with its train_loss and val_loss.
    """
    if not (distance := evaluation.distance) or not distance.far:
        return None
    if evaluation.bound and not evaluation.bound.is_strict:
        # A forecast for one typical Galaxy says little of the error over all of the prior's.
        return None if isinstance(network, Cleans) else BEHIND_A_GALAXY
    far = f"The network is far from the limit in {', '.join(distance.far)}"
    if not isinstance(network, Weighted):
        triples = ", with model.triples above 0" if evaluation.at_centre else ""
        return f"{far}, as those that read pixels usually are. Try model.name=harmonic{triples}."
    if history and _overfits(history[-1], experiment):
        return (
            f"{far}, and does better on its training skies than on others. Try a larger "
            "data.train, or else more training.weight_decay."
        )
    cures = ["more training.epochs", "a larger data.train"]
    options = inspect.signature(type(network)).parameters
    instrument = evaluation.example.instrument
    if "steps" in options and instrument and not instrument.mask.all():
        cures.append("more model.steps for the mask")
    if _has_wide_prior(evaluation):
        cures += ["more model.weightings"] * ("weightings" in options) + ["a narrower prior"]
    return f"{far}. Try {', '.join(cures[:-1])} or {cures[-1]}."


def _overfits(epoch: Mapping[str, float], experiment: Experiment) -> bool:
    unit = 1 if experiment.training.loss == "posterior" else epoch["train_loss"]
    return epoch["val_loss"] - epoch["train_loss"] > OVERFITTING * unit


def _has_wide_prior(evaluation: Evaluation) -> bool:
    assert evaluation.distance
    errors = np.abs(evaluation.scorecard("network").errors).mean(axis=0)
    limits = errors / [ratio for ratio, _ in evaluation.distance.ratios.values()]
    return bool(np.any(evaluation.priors.sigma > WIDE_PRIOR * limits))
