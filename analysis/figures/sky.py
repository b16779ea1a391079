"""Maps and their spectra."""

from itertools import cycle

import healpy as hp
import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cmbforge.analysis.figures.style import GUIDE, colour, legend, panels
from cmbforge.analysis.scoring.examples import Example
from cmbforge.simulations.conventions import Array, nside_of

IMAGE_WIDTH = 480


def draw_map(axes: Axes, values: Array, mask: Array | None, title: str) -> None:
    """A Mollweide view of `(cell,)`, with longitude rising to the left and the cut in grey."""
    nside = nside_of(values)
    kept = np.ones(values.size, bool) if mask is None else mask
    projection = hp.projector.MollweideProj(xsize=IMAGE_WIDTH)
    image = projection.projmap(
        np.where(kept, values, np.nan), lambda x, y, z: hp.vec2pix(nside, x, y, z, nest=True)
    )
    axes.imshow(np.where(np.isnan(image), 0.25, np.nan), "Greys", vmin=0, vmax=1, origin="lower")
    limit = float(np.quantile(np.abs(values[kept]), 0.995)) or 1.0
    shown = axes.imshow(image, colormaps["RdBu_r"], vmin=-limit, vmax=limit, origin="lower")
    axes.set_axis_off()
    axes.set_title(title, fontsize=10)
    bar = axes.figure.colorbar(shown, axes.inset_axes((0.15, -0.12, 0.7, 0.05)), location="bottom")
    bar.set_label("µK", fontsize=8)
    bar.ax.tick_params(labelsize=8)


def map_titles(fields: str, count: int) -> list[str]:
    """The names of `count` maps that stand channel after channel."""
    if count == len(fields):
        return list(fields)
    return [f"{f}, channel {c + 1}" for c in range(count // len(fields)) for f in fields]


def map_figure(example: Example) -> Figure:
    """Every field of every channel of one test map."""
    instrument, count = example.instrument, len(example.maps)
    titles = [f"field {number + 1}" for number in range(count)]
    if instrument is not None:
        titles = map_titles(instrument.fields, count)
    field_count = 1 if instrument is None else len(instrument.fields)
    figure, axes = panels(count, columns=3 if field_count == 3 else 4)
    for panel, values, title in zip(axes, example.maps, titles, strict=True):
        draw_map(panel, values, None if instrument is None else instrument.mask, title)
    return figure


def spectrum_figure(example: Example) -> Figure | None:
    """The measured spectra beside theory. None for maps of no known instrument."""
    if example.measured is None or example.measured.shape[1] < 3:
        return None
    fields, count = example.harmonic_fields, len(example.measured)
    figure, axes = panels(count, columns=3 if len(fields) == 3 else 4)
    ell = np.arange(2, example.measured.shape[1])
    for row, (panel, field) in enumerate(zip(axes, cycle(fields))):
        remarks = [f"channel {row // len(fields) + 1}"] * (count > len(fields))
        panel.plot(ell, example.measured[row, 2:], ".", color=colour(0), label="measured")
        if example.theory is not None and example.theory[row].any():
            panel.plot(ell, example.theory[row, 2:], color=GUIDE, label="theory + noise")
        elif example.theory is not None:
            remarks.append("zero in theory")
        panel.set_title(", ".join(remarks), fontsize=9)
        panel.set(xlabel="multipole ℓ", ylabel=f"{field}{field} power $C_ℓ$ [µK²]")
        if example.measured[row, 2:].any():
            panel.set_yscale("log")
    legend(axes[0])
    return figure
