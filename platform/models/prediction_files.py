"""What `predict` writes on request: posterior samples, and a figure for each map."""

import io
import os
from collections.abc import Iterator, Mapping
from functools import cached_property

import numpy as np

from cmbforge.analysis.figures.labels import latex_label
from cmbforge.analysis.marginals import Estimates
from cmbforge.platform.files.writing import sign
from cmbforge.platform.folders import Location
from cmbforge.platform.models.posterior import CHAIN_DRAWS, Posterior
from cmbforge.platform.models.result_names import (
    FOREIGN,
    ResultFolder,
    chain_name,
    plain_root,
    roots_for,
)
from cmbforge.platform.models.trained import Model
from cmbforge.simulations.conventions import Array

CONTENTS = 2  # in each signature, so that a chain with no log density does not pass for a new one


class PredictionFiles:
    """One model's results in the folders `samples` and `plot`, where nothing is ever replaced.

    Each file is signed with its model and its map, by which a later call knows its own.
    """

    def __init__(self, model: Model, samples: Location | None, plot: Location | None) -> None:
        if samples:
            model.require_posterior()
        self.model = model
        self.samples = ResultFolder(samples) if samples else None
        self.plot = ResultFolder(plot) if plot else None
        self._roots: dict[str, str] = {}  # by signature
        self._untried: dict[str, Iterator[str]] = {}  # by plain root

    def write(
        self, source: str, maps: Array, classical: Mapping[str, Estimates] | None
    ) -> list[str]:
        """Write the files of the sky `(fill, field, cell)` from `source`, and return any remark.

        `classical` has a row for each fill. With None, the map gets no estimate and no samples.
        """
        answered = classical is not None
        if not (self.plot or (self.samples and answered)):
            return []
        place = os.fsencode(os.path.abspath(source))  # noqa: PTH100  (it need not be a file's name)
        shown = bytes([answered, self.model.fault is None, CONTENTS])
        signature = sign(self._weights, place, maps.tobytes(), shown)
        chain = _chain(self.model, source, maps, signature) if self.samples and answered else None
        picture = _figure(self.model, maps, signature, classical) if self.plot else None
        while not self._add(root := self._root(source, signature), chain, picture):
            del self._roots[signature]
        if root == plain_root(source):
            return []
        return [f"{source}: its files are named {root}, as {plain_root(source)} is taken."]

    @cached_property
    def _weights(self) -> bytes:
        tensors = self.model.estimator.state_dict().values()
        return sign(*(tensor.cpu().numpy().tobytes() for tensor in tensors)).encode()

    def _root(self, source: str, signature: str) -> str:
        """The first that is free in both folders, or that holds this very result already."""
        untried = self._untried.setdefault(plain_root(source), roots_for(source))
        folders = [folder for folder in (self.samples, self.plot) if folder]
        while signature not in self._roots:
            root = next(untried)
            owners = {owner for folder in folders for owner in folder.owners(root)} or {signature}
            self._roots.setdefault(owners.pop() if len(owners) == 1 else FOREIGN, root)
        return self._roots[signature]

    def _add(self, root: str, chain: bytes | None, picture: bytes | None) -> bool:
        files = []
        if self.samples and chain:
            priors = self.model.estimator.priors
            names = "".join(f"{name}\t{latex_label(name)}\n" for name in priors.names)
            ranges = "".join(
                f"{name} {low} {high}\n" for name, (low, high) in priors.bounds.items()
            )
            files += [
                (self.samples, chain_name(root), chain),
                (self.samples, f"{root}.paramnames", names.encode()),
                (self.samples, f"{root}.ranges", ranges.encode()),
            ]
        if self.plot and picture:
            files.append((self.plot, f"{root}.png", picture))
        return all(folder.add(root, name, content) for folder, name, content in files)


def _chain(model: Model, source: str, maps: Array, signature: str) -> bytes:
    """One map's posterior in GetDist's format."""
    posterior = Posterior(model.estimator, model.outputs(maps), source)
    columns = " ".join(["weight", "minuslogpost", *posterior.names])
    table = io.BytesIO()
    np.savetxt(table, posterior.chain(), "%.8g", header=f"{columns}\n{signature}")
    return table.getvalue()


def _figure(
    model: Model, maps: Array, signature: str, classical: Mapping[str, Estimates] | None
) -> bytes:
    """The map, its spectrum against the training band, and its posteriors.

    With None for the `classical` estimates, the map gets no estimate at all.
    """
    posteriors = {}
    if classical is not None and not model.traits.has_classes:
        draws = np.atleast_2d(model.answers(maps[None], CHAIN_DRAWS // len(maps))[0])
        posteriors["network"] = draws.mean(axis=0, keepdims=True) if model.fault else draws
        for name, found in classical.items():
            if found.samples is not None and len(found.answered) == len(maps):
                posteriors[name] = np.concatenate(found.samples)
    figure = model.inspector.figure(model.experiment, model.tables, maps[0], posteriors)
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=130, metadata={"Software": signature})
    return picture.getvalue()
