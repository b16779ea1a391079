"""What our own simulations have by construction: distinct skies, and values that fit the prior."""

import re
from dataclasses import dataclass

import numpy as np

from cmbforge.analysis.provenance import shared_skies
from cmbforge.analysis.provenance.prior_fit import misfit
from cmbforge.analysis.provenance.sketches import SketchWhitening
from cmbforge.platform.experiment.schema import SkySettings
from cmbforge.platform.files.parameter_table import ParameterTable
from cmbforge.simulations.conventions import Array
from cmbforge.simulations.errors import InputError
from cmbforge.simulations.priors import Priors

FEWEST_SKIES = 3  # one for each split
# The strength of a fixed pattern is the one kind of parameter that the maps' mean may follow.
_OF_A_TEMPLATE = re.compile(
    r"dust|sync|foreground|template|dipole|(^|_)fg|^(a_?d|beta_?[ds])$", re.IGNORECASE
)


@dataclass(frozen=True)
class ImportChecks:
    table: str
    """Its path, for messages."""
    listed: ParameterTable
    sky: SkySettings

    def require_prior(self, skies: Array | None = None) -> None:
        """Given each row's sky it is stricter, as it can tell a grid from repeated skies."""
        if self.sky.has_classes:
            return
        if fault := misfit(self.listed.values, Priors(self.sky.priors), skies):
            raise InputError(f"In {self.table}, {fault}.")

    def true_skies(self, sketches: Array, stated: Array) -> Array:
        """The ids `stated` for the rows, where rows that share a sky have the least of theirs."""
        groups = self._groups(sketches, stated)
        count = groups.max() + 1
        if count < len(np.unique(stated)) and (
            count < FEWEST_SKIES or shared_skies.is_mostly_one(groups)
        ):
            raise InputError(
                f"{np.bincount(groups).max():,} of the {len(groups):,} maps in {self.table} are "
                "tied together by shared skies, noise maps or `sky` ids, so no test map would be "
                "new: draw each sky and its noise with seeds of their own, or correct the ids."
            )
        for name, values in zip(self.sky.priors, self.listed.values.T, strict=True):
            exempt = self.sky.has_classes or _OF_A_TEMPLATE.search(name)
            if not exempt and shared_skies.follows(sketches, values, groups):
                raise InputError(
                    f"The maps in {self.table} show the same pattern at each value of {name}, so "
                    "they are one sky or a few: draw each sky with a seed of its own or, if "
                    f"{name} only scales a fixed foreground, call it {name}_template."
                )
        self.require_prior(groups)
        ids = np.full(count, stated.max())
        np.minimum.at(ids, groups, stated)
        skies: Array = ids[groups]
        return skies

    def _groups(self, sketches: Array, stated: Array) -> Array:
        directions, values = SketchWhitening.fit(sketches)(sketches), self.listed.values
        if sketches.any() and not directions.any():  # all the maps are the same
            return np.zeros_like(stated)
        if self.sky.has_classes:  # whose images are alike by nature
            return shared_skies.joined(stated, shared_skies.alike(directions, values, exactly=True))
        others = sorted(self.listed.others.items(), key=lambda item: "noise" in item[0].lower())
        columns = (np.array(cells) for _, cells in others)
        return shared_skies.find_skies(directions, values, stated, columns)
