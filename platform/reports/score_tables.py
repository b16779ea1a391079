"""An evaluation's scores as tables of text, for the report, the terminal and notebooks."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from cmbforge.platform.display.rounding import decimals
from cmbforge.platform.reports.rendering import render

if TYPE_CHECKING:
    from cmbforge.simulations.priors import Prior

SCORES = {
    "mean_percent_error": "mean error [%]",
    "mae": "MAE",
    "rmse": "RMSE",
    "mean_sigma": "mean σ",
    "bias": "bias",
    "r2": "R²",
    "slope": "slope",
    "scatter_over_slope": "scatter over slope",
    "coverage_68": "68% coverage",
    "coverage_95": "95% coverage",
}
BRIEF_SCORES = {
    "mean_percent_error": ("mean error", "{:.2f}%"),
    "mae": ("MAE", "{:.3g}"),
    "rmse": ("rms error", "{:.3g}"),
    "r2": ("R²", "{:.4f}"),
    "coverage_68": ("in 68%", "{:.1%}"),
    "coverage_95": ("in 95%", "{:.1%}"),
}
SEEN_SKIES = "seen skies (diagnostic)"

Metrics = Mapping[str, Any]


@dataclass(frozen=True, repr=False)
class Table:
    """Cells of text, which a notebook shows as a table."""

    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    title: str = ""
    caption: str = ""
    text_columns: int = 1
    """The first so many hold words, and the rest numbers."""

    def markdown(self) -> str:
        """Without the title and the caption."""
        rows = [self.header, ["---"] * len(self.header), *self.rows]
        return "\n".join(f"| {' | '.join(row)} |" for row in rows)

    def html(self, headline: str, *remarks: str) -> str:
        """For a notebook, with a sentence above it and some below, all escaped."""
        return render("notebook.html", table=self, headline=headline, remarks=remarks)

    def _repr_html_(self) -> str:
        return self.html(self.title, self.caption)

    def __repr__(self) -> str:
        return self.markdown()


def remarks(metrics: Metrics) -> list[str]:
    """The notes, after any advice."""
    return [*filter(None, [metrics.get("advice")]), *metrics["notes"]]


def brief_table(metrics: Metrics) -> Table:
    """A line for each parameter and estimator."""
    estimators = dict(metrics["estimators"])
    if metrics.get("seen_skies"):
        estimators[SEEN_SKIES] = metrics["seen_skies"]["network"]
    relative = any(own["mean_percent_error"] for own in estimators["network"].values())
    columns = dict(BRIEF_SCORES)
    del columns["mae" if relative else "mean_percent_error"]
    rows = []
    for parameter in estimators["network"]:
        for name, scores in estimators.items():
            values = [(scores[parameter][key], form) for key, (_, form) in columns.items()]
            cells = ["–" if value is None else form.format(value) for value, form in values]
            rows.append([parameter, name, *cells])
    header = ["parameter", "estimator", *(heading for heading, _ in columns.values())]
    return Table(header, rows, text_columns=2)


def joint_table(metrics: Metrics) -> Table:
    """The TARP test of each estimator that has one."""
    rows = [
        [
            name,
            f"{own['size']:,}",
            *(_score(own, key) for key in ("coverage_68", "coverage_95")),
            *(f"{own[key]:.3f}" for key in ("largest_deviation", "chance_deviation")),
        ]
        for name, own in metrics["joint_coverage"].items()
    ]
    header = ["", "maps", "68% coverage", "95% coverage", "largest deviation", "chance allows"]
    caption = "By TARP. Chance keeps the whole curve within the last figure 99 times in 100."
    return Table(header, rows, "All parameters together", caption)


def with_error(value: float | None, error: float | None) -> str:
    """A number and its standard error, rounded to the error's second digit."""
    if value is None:
        return "–"
    if not error:
        return f"{value:.3g}"
    digits = decimals(error)
    return f"{value:.{digits}f} ± {error:.{digits}f}"


def _score(scores: Metrics, key: str) -> str:
    return with_error(scores[key], scores[f"{key}_error"])


def class_table(metrics: Metrics) -> Table:
    """A classifier's error at each position."""
    rows = [
        [position, _score(scores, "error_percent"), _score(scores, "stated_error_percent")]
        for position, scores in metrics["positions"].items()
    ]
    caption = (
        f"On {metrics['test_size']:,} maps at each position. The stated error is what the "
        "network's own probabilities lead one to expect."
    )
    return Table(["position", "error [%]", "stated error [%]"], rows, "Classification", caption)


def parameter_table(metrics: Metrics, parameter: str, prior: Prior) -> Table:
    """Every score of one parameter with its standard error, in a column for each estimator."""
    caption = f"{prior}."
    if sigma := (metrics["fisher_sigma"] or {}).get(parameter):
        caption += f" Fisher σ at the centre: {sigma:.3g}, {metrics['fisher_method']}."
    if metrics["over_limit"]:
        over = _score(metrics["over_limit"][parameter], "ratio")
        caption += f" The network's error over the verdict's limit: {over}."
    for name, ratios in metrics["network_ratio"].items():
        caption += (
            f" The network's MAE over that of {name}: {_score(ratios[parameter], 'mae_ratio')}."
        )
    columns = []
    for name, scores in metrics["estimators"].items():
        subset = metrics["subsets"].get(name)
        columns.append((name, subset["size"] if subset else metrics["test_size"], scores))
        if subset:
            columns.append(("network, same maps", subset["size"], subset["network"]))
    if seen := metrics["seen_skies"]:
        columns.append((f"network, {SEEN_SKIES}", seen["size"], seen["network"]))
    rows = [["maps", *(f"{size:,}" for _, size, _ in columns)]]
    for key, heading in SCORES.items():
        cells = [_score(scores[parameter], key) for _, _, scores in columns]
        if set(cells) != {"–"}:
            rows.append([heading, *cells])
    return Table(["", *(name for name, _, _ in columns)], rows, parameter, caption)
