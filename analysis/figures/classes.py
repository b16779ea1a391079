"""A classifier's errors."""

import numpy as np
from matplotlib.colors import LogNorm
from matplotlib.figure import Figure

from cmbforge.analysis.figures.style import colour, legend, panels
from cmbforge.analysis.scoring.classification import Classification

MOST_LABELLED_CLASSES = 15
MAPS_IN_A_SET = 300


def confusion_figure(result: Classification) -> Figure:
    """The number of test maps by true and chosen class."""
    counts, labels, name = result.confusion, result.labels, result.priors.names[0]
    figure = Figure(figsize=(5.4, 4.4), layout="constrained")
    axes = figure.subplots()
    ends = labels[0] - 0.5, labels[-1] + 0.5
    scale = LogNorm(0.7, max(counts.max(), 2))
    image = axes.imshow(counts, "Blues", scale, extent=(*ends, ends[1], ends[0]))
    figure.colorbar(image, label="test maps")
    axes.set(xlabel=f"chosen {name}", ylabel=f"true {name}")
    if len(labels) <= MOST_LABELLED_CLASSES:
        axes.set(xticks=labels, yticks=labels)
        for (row, column), count in np.ndenumerate(counts):
            ink = "white" if count > counts.max() ** 0.6 else "black"
            place = int(labels[column]), int(labels[row])
            axes.text(*place, str(count or ""), ha="center", va="center", size=8, color=ink)
    return figure


def position_figure(result: Classification) -> Figure | None:
    """Krachmalnicoff & Tomasi (2019), Fig. 9."""
    sets = len(result.positions["random"].truth) // MAPS_IN_A_SET
    if len(result.positions) < 2 or sets < 2:
        return None
    wrong = {
        position: answers.wrong[: sets * MAPS_IN_A_SET].reshape(sets, -1).sum(axis=1)
        for position, answers in result.positions.items()
    }
    least, most = np.min(list(wrong.values())), np.max(list(wrong.values()))
    step = 1 + (most - least) // 10
    edges = np.arange(least - 0.5, most + step, step)
    figure, (axes,) = panels(1)
    for number, (position, counts) in enumerate(wrong.items()):
        heights = np.histogram(counts, edges)[0]
        axes.stairs(heights, 100 * edges / MAPS_IN_A_SET, color=colour(number), label=position)
    axes.set(xlabel="error [%]", ylabel=f"sets of {MAPS_IN_A_SET} maps")
    legend(axes)
    return figure
