"""The manual's figures: `python docs/figures/draw.py`. One is of the table in results.md."""

from pathlib import Path

import healpy as hp
import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter

from cmbforge.analysis.figures.sky import draw_map
from cmbforge.analysis.figures.style import GUIDE, colour, panels
from cmbforge.platform.published import ROWS
from cmbforge.training import HealpixConv

HERE = Path(__file__).parent
TAPS = ["self", "NW", "N", "NE", "E", "SE", "S", "SW", "W"]


def convolution(nside=64):
    theta, phi = hp.pix2ang(nside, np.arange(12 * nside**2), nest=True)
    sky = torch.as_tensor(np.sin(20 * theta) + np.sin(20 * phi)).float()
    filters = {"NW + SW − NE − SE": ("W", "E"), "NW + NE − SW − SE": ("N", "S")}
    layer = HealpixConv(nside, 1, 2).requires_grad_(False)
    layer.bias.zero_()
    for weights, (plus, minus) in zip(layer.weight, filters.values(), strict=True):
        weights[0] = torch.tensor([(len(t) == 2) * ((plus in t) - (minus in t)) for t in TAPS])
    figure, axes = panels(3)
    maps = [sky, *layer(sky[None, None])[0]]
    for panel, values, title in zip(axes, maps, ["sin 20θ + sin 20φ", *filters], strict=True):
        draw_map(panel, values.numpy(), None, title)
    return figure


def errors():
    lines = (HERE.parent / "results.md").read_text().splitlines()
    cells = [line.split("|") for line in lines if "| mean error, % |" in line]
    ours, exact = ([float(row[column]) for row in cells] for column in (5, 7))
    rows = ROWS[: len(cells)]
    figure = Figure(figsize=(7.5, 3.6), layout="constrained")
    axes = figure.subplots()
    published = [row.published for row in rows]
    for label, values, style in [
        ("Krachmalnicoff & Tomasi's network", published, {"marker": "s", "color": colour(1)}),
        ("cmbforge", ours, {"marker": "o", "color": colour(0)}),
        ("exact likelihood", exact, {"marker": "|", "color": GUIDE, "markersize": 16}),
    ]:
        axes.plot(values, [row.title for row in rows], linestyle="", label=label, **style)
    axes.set(xscale="log", xlabel="mean error of the estimate [%]")
    axes.set_xticks([0.5, 1, 2, 5, 10], ["0.5", "1", "2", "5", "10"])
    axes.xaxis.set_minor_formatter(NullFormatter())
    axes.invert_yaxis()
    axes.grid(axis="y", color="0.9")
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper center", ncols=3, frameon=False)
    return figure


if __name__ == "__main__":
    for draw in (convolution, errors):
        draw().savefig(HERE / f"{draw.__name__}.png", dpi=100, bbox_inches="tight")
