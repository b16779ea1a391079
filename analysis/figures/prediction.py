"""What was read off one observed map."""

from collections.abc import Mapping, Sequence

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmbforge.analysis.figures.posteriors import draw_density
from cmbforge.analysis.figures.sky import draw_map, map_titles
from cmbforge.analysis.figures.style import BAND, colour, label, legend, panels
from cmbforge.simulations.conventions import HARMONIC_FIELDS, Array, Fields


def prediction_figure(
    maps: Array,
    mask: Array,
    fields: Fields,
    spectrum: Array,
    band_low: Array,
    band_high: Array,
    posteriors: Mapping[str, Array],
    names: Sequence[str],
    *,
    band_centres: Array,
) -> Figure:
    """One observed sky, its spectrum against the range seen in training, and its posteriors.

    `maps` is `(channel × field, cell)`. The spectrum and its range are C_ℓ in µK², `(channel ×
    field, band)`, at the multipoles `band_centres`. Each posterior is `(draw, parameter)`.
    """
    # Each map stands beside its spectrum, and the posteriors come last.
    columns = 6 if len(fields) == 3 else 4
    figure, axes = panels(2 * len(maps) + len(names) * bool(posteriors), columns)
    titles = zip(
        *(map_titles(f, len(maps)) for f in (fields, HARMONIC_FIELDS[fields])), strict=True
    )
    for row, (map_title, spectrum_title) in enumerate(titles):
        draw_map(axes[2 * row], maps[row], mask, map_title)
        panel = axes[2 * row + 1]
        panel.fill_between(
            band_centres, band_low[row], band_high[row], color=BAND, label="training"
        )
        panel.plot(band_centres, spectrum[row], ".-", color=colour(0), label="this map")
        panel.set(xlabel="multipole ℓ", ylabel="$C_ℓ$ [µK²]", yscale="log")
        panel.set_title(spectrum_title, fontsize=10)
    legend(axes[1])
    draw_posteriors(axes[2 * len(maps) :], posteriors, names)
    return figure


def draw_posteriors(
    axes: Sequence[Axes], posteriors: Mapping[str, Array], names: Sequence[str]
) -> None:
    """One parameter in each panel. Each posterior is `(draw, parameter)`."""
    for column, panel in enumerate(axes):
        for number, (source, draws) in enumerate(posteriors.items()):
            values = draws[:, column]
            spread = f" ± {values.std():.2g}" if len(values) > 1 else ""
            draw_density(panel, values, number, f"{source}: {values.mean():.4g}{spread}")
        panel.set(xlabel=label(names[column]), ylabel="posterior density")
        panel.set_ylim(0, 1.3 * panel.get_ylim()[1])
        legend(panel)
