"""The cleaned spectra of one observed sky, and its posteriors."""

from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from cmbforge.analysis.cleaned_spectrum import band_means
from cmbforge.analysis.figures.prediction import draw_posteriors
from cmbforge.analysis.figures.style import BAND, GUIDE, PANEL_INCHES, colour, legend, tidy
from cmbforge.simulations.conventions import Array

LOGARITHMIC_RANGE = 12  # of the multipoles


def cleaned_figure(
    edges: Array,
    fields: str,
    powers: Array,
    errors: Array,
    model: Array,
    parts: Mapping[str, Array],
    posteriors: Mapping[str, Array],
    names: Sequence[str],
) -> Figure:
    """Each field's D_ℓ above its residuals, and then the posteriors.

    Args:
        edges: Of the bands.
        fields: The harmonic ones, such as "EB".
        powers: Band means of C_ℓ in µK², `(field, band)`.
        errors: Theirs.
        model: The C_ℓ from which the residuals are taken, `(field, ℓ)`.
        parts: Those of B that it is the sum of, each `(ℓ,)`, by their labels.
        posteriors: Each `(draw, parameter)`.
        names: Of the parameters.
    """
    columns = len(fields) + len(names) * bool(posteriors)
    width, height = PANEL_INCHES
    figure = Figure(figsize=(1.2 * width * columns, 1.5 * height), layout="constrained")
    grid = figure.add_gridspec(2, columns, height_ratios=[3, 1])
    centres, ell = (edges[:-1] + edges[1:] - 1) / 2, np.arange(edges[0], model.shape[1])
    ell, binned = ell[ell < edges[-1]], band_means(model, edges)
    for column, field in enumerate(fields):
        top = tidy(figure.add_subplot(grid[0, column]))
        bottom = tidy(figure.add_subplot(grid[1, column], sharex=top))
        top.plot(ell, _d_ell(ell, model[column, ell]), color=GUIDE, label="model")
        for number, (name, part) in enumerate(parts.items() if field == "B" else (), 1):
            top.plot(ell, _d_ell(ell, part[ell]), "--", color=colour(number), label=name)
        values, bars = (_d_ell(centres, own[column]) for own in (powers, errors))
        top.errorbar(centres, values, bars, fmt="o", markersize=3, color=colour(0), label="cleaned")
        top.set(ylabel=f"$D_ℓ^{{{field}{field}}}$ [µK²]")
        top.tick_params(labelbottom=False)
        legend(top)
        pulls = (powers[column] - binned[column]) / errors[column]
        bottom.axhspan(-1, 1, color=BAND)
        bottom.errorbar(centres, pulls, 1, fmt="o", markersize=3, color=colour(0))
        bottom.set(xlabel="multipole ℓ", ylabel="residual [σ]")
        if edges[-1] > LOGARITHMIC_RANGE * edges[0]:
            bottom.set_xscale("log")
    axes = [tidy(figure.add_subplot(grid[:, column])) for column in range(len(fields), columns)]
    draw_posteriors(axes, posteriors, names)
    return figure


def _d_ell(ell: Array, spectrum: Array) -> Array:
    return np.asarray(ell * (ell + 1) / (2 * np.pi) * spectrum)
