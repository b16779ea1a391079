"""What was read off one observed map."""

from collections.abc import Mapping, Sequence

from matplotlib.figure import Figure

from cmbforge.analysis.figures.posteriors import draw_density
from cmbforge.analysis.figures.sky import MOST_MAPS, draw_map, map_titles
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
    shown = min(len(maps), MOST_MAPS)
    figure, axes = panels(2 * shown + len(names) * bool(posteriors), columns=3 if shown != 2 else 2)
    for panel, values, title in zip(
        axes[:shown], maps, map_titles(fields, len(maps)), strict=False
    ):
        draw_map(panel, values, mask, title)
    titles = map_titles(HARMONIC_FIELDS[fields], len(maps))
    for row, panel in enumerate(axes[shown : 2 * shown]):
        panel.fill_between(
            band_centres, band_low[row], band_high[row], color=BAND, label="training"
        )
        panel.plot(band_centres, spectrum[row], ".-", color=colour(0), label="this map")
        panel.set(xlabel="multipole ℓ", ylabel="$C_ℓ$ [µK²]", yscale="log")
        panel.set_title(titles[row], fontsize=10)
    legend(axes[shown])
    for column, panel in enumerate(axes[2 * shown :]):
        for number, (source, draws) in enumerate(posteriors.items()):
            values = draws[:, column]
            spread = f" ± {values.std():.2g}" if len(values) > 1 else ""
            draw_density(panel, values, number, f"{source}: {values.mean():.4g}{spread}")
        panel.set(xlabel=label(names[column]), ylabel="posterior density")
        panel.set_ylim(0, 1.3 * panel.get_ylim()[1])
        legend(panel)
    return figure
