"""What our own simulations have by construction: distinct skies, and values that fit the prior."""

import re
from dataclasses import dataclass, replace

import numpy as np

from cmbforge.analysis.provenance import shared_skies
from cmbforge.analysis.provenance.prior_fit import misfit
from cmbforge.analysis.provenance.sketches import SketchWhitening
from cmbforge.platform.experiment.schema import Experiment
from cmbforge.platform.runtime.progress import note
from cmbforge.platform.store.import_listing import Listing
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError

FEWEST_SKIES = 3  # one for each split
# The strength of a fixed pattern is the one kind of parameter that the maps' mean may follow.
_OF_A_TEMPLATE = re.compile(
    r"dust|sync|foreground|template|dipole|(^|_)fg|^(a_?d|beta_?[ds])$", re.IGNORECASE
)


def within_priors(listed: Listing, experiment: Experiment) -> Listing:
    """With values that rounding or a prior's tail puts just beyond a bound moved on to it."""
    priors = experiment.priors
    for (name, prior), values in zip(priors.items(), listed.values.T, strict=True):
        (low, high), (least, most) = prior.bounds, prior.outer_bounds
        slack = 1e-6 * (high - low)
        outside = np.flatnonzero(~((values >= least - slack) & (values <= most + slack)))
        if outside.size:
            row = int(outside[0])
            cure = "give a finite value"
            if np.isfinite(values).all():
                span = f"[{values.min():g}, {values.max():g}]"
                cure = f"set sky.priors.{name} to the prior simulated, whose values span {span}"
            raise InputError(
                f"{listed.name} gives {listed.maps.name(row)} {name} = {values[row]:g}, outside "
                f"its prior [{low:g}, {high:g}]: {cure}."
            )
    for name, values in listed.nuisances.items():
        if not np.isfinite(values).all():
            raise InputError(f"{listed.name} gives {name} as NaN or infinity: correct that row.")
    if others := [name for name in listed.others if name not in listed.nuisances]:
        note(f"Not in sky.priors, so not estimated: {', '.join(others)}.")
    return replace(listed, values=listed.values.clip(priors.low, priors.high))


def note_shared_skies(skies: Array) -> None:
    """Say why the maps are read a second time. `skies` has the true id of each."""
    note(
        f"The {len(skies):,} maps hold only {len(np.unique(skies)):,} distinct skies: importing "
        "them again, with each sky in one split."
    )


@dataclass(frozen=True)
class ImportChecks:
    """Each method raises `InputError` for maps that a network would learn the wrong thing from."""

    listed: Listing
    experiment: Experiment

    def require_prior(self, skies: Array | None = None) -> None:
        """Given each row's sky it is stricter, as it can tell a grid from repeated skies."""
        if self._has_classes:
            return
        if fault := misfit(self.listed.values, self.experiment.priors, skies):
            raise InputError(f"In {self.listed.name}, {fault}.")

    def true_skies(self, sketches: Array, stated: Array) -> Array:
        """The ids `stated` for the rows, where rows that share a sky have the least of theirs."""
        groups = self._groups(sketches, stated)
        count = groups.max() + 1
        if count < len(np.unique(stated)) and (
            count < FEWEST_SKIES or shared_skies.is_mostly_one(groups)
        ):
            raise InputError(
                f"{np.bincount(groups).max():,} of the {len(groups):,} maps in {self.listed.name} "
                "are tied together by shared skies, noise maps or `sky` ids, so no test map would "
                "be new: draw each sky and its noise with seeds of their own, or correct the ids."
            )
        for name, values in zip(self.experiment.sky.priors, self.listed.values.T, strict=True):
            exempt = self._has_classes or _OF_A_TEMPLATE.search(name)
            if not exempt and shared_skies.follows(sketches, values, groups):
                raise InputError(
                    f"The maps in {self.listed.name} show the same pattern at each value of "
                    f"{name}, so they are one sky or a few: draw each sky with a seed of its own "
                    f"or, if {name} only scales a fixed foreground, call it {name}_template."
                )
        self.require_prior(groups)
        ids = np.full(count, stated.max())
        np.minimum.at(ids, groups, stated)
        skies: Array = ids[groups]
        return skies

    @property
    def _has_classes(self) -> bool:
        return self.experiment.sky.traits.has_classes

    def _groups(self, sketches: Array, stated: Array) -> Array:
        directions, values = SketchWhitening.fit(sketches)(sketches), self.listed.values
        if sketches.any() and not directions.any():  # all the maps are the same
            return np.zeros_like(stated)
        if self._has_classes:  # whose images are alike by nature
            return shared_skies.joined(stated, shared_skies.alike(directions, values, exactly=True))
        others = sorted(self.listed.others.items(), key=lambda item: "noise" in item[0].lower())
        columns = (np.array(cells) for _, cells in others)
        return shared_skies.find_skies(directions, values, stated, columns)
