"""Each command is a thin call to a function, imported only when it runs so that help is quick."""

import json
import sys
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

import cmbforge
from cmbforge.platform.cli import options as opt
from cmbforge.platform.cli.output import (
    print_evaluation,
    print_forecast,
    print_predictions,
    print_table,
)
from cmbforge.platform.published import ROWS
from cmbforge.simulations.errors import InputError

if TYPE_CHECKING:
    from cmbforge.platform.experiment.schema import Experiment

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _load(experiment: str, overrides: list[str] | None) -> Experiment:
    return cmbforge.load_experiment(experiment, overrides)


def _print_version(asked: bool) -> None:
    if asked:
        print(cmbforge.__version__)
        raise typer.Exit


@app.callback()
def _top(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Read cosmological parameters straight off maps of the cosmic microwave background."""


@app.command()
def run(
    experiment: opt.ExperimentName,
    out: opt.RunOut,
    overrides: opt.Overrides = None,
    workers: opt.Workers = None,
    address: opt.Address = None,
) -> None:
    """Simulate, train and evaluate. Run it again to continue where it stopped."""
    settings = _load(experiment, overrides)
    print_evaluation(cmbforge.run(settings, out, workers=workers, address=address))


@app.command()
def simulate(
    experiment: opt.ExperimentName,
    out: opt.StoreOut,
    overrides: opt.Overrides = None,
    workers: opt.Workers = None,
    address: opt.Address = None,
) -> None:
    """Simulate maps into a Zarr store, or mend one that is incomplete or damaged."""
    settings = _load(experiment, overrides)
    print(cmbforge.simulate(settings, out, workers=workers, address=address).path)


@app.command()
def train(
    experiment: opt.ExperimentName,
    data: Annotated[str, typer.Option(metavar="STORE", help="The maps to train on.")],
    out: opt.RunOut,
    overrides: opt.Overrides = None,
    workers: opt.Workers = None,
    address: opt.Address = None,
) -> None:
    """Train a network on a store."""
    settings = _load(experiment, overrides)
    print(cmbforge.train(settings, data, out, workers=workers, address=address).model)


@app.command()
def tune(
    experiment: opt.ExperimentName,
    data: Annotated[str, typer.Option(metavar="STORE", help="The maps that all trials share.")],
    out: opt.RunOut,
    trials: Annotated[int | None, typer.Option(min=1, help="20 if there is no --minutes.")] = None,
    minutes: Annotated[float | None, typer.Option(help="The time for the search.")] = None,
    overrides: opt.Overrides = None,
    workers: Annotated[
        int | None,
        typer.Option(min=1, help="In all trials together. By default one a GPU or core."),
    ] = None,
    address: opt.Address = None,
) -> None:
    """Search for the best network, and keep and score it. Run it again to continue."""
    settings = _load(experiment, overrides)
    search = cmbforge.tune(
        settings, data, out, trials=trials, minutes=minutes, workers=workers, address=address
    )
    print_table(search.leaderboard)
    print()
    print_evaluation(search.result)


@app.command()
def evaluate(
    run: opt.RunPath,
    data: Annotated[
        str | None, typer.Option(metavar="STORE", help="Score on this store's test maps instead.")
    ] = None,
    overrides: opt.Overrides = None,
    allow: opt.Allow = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Tasks at a time. By default one for each core.")
    ] = None,
    address: opt.Address = None,
) -> None:
    """Score a run beside the classical estimators, and write its report."""
    result = cmbforge.evaluate(
        run, data=data, overrides=overrides, allow=allow or (), workers=workers, address=address
    )
    print_evaluation(result)


@app.command()
def predict(
    run: opt.RunPath,
    maps: Annotated[
        list[str],
        typer.Argument(
            metavar="MAP...", help="FITS or .npy files. A sky's channels may be files in a row."
        ),
    ],
    unit: opt.UnitOption = None,
    ordering: opt.Ordering = None,
    frame: opt.FrameOption = None,
    beam_arcmin: opt.Beam = None,
    frequency_ghz: opt.Frequency = None,
    columns: opt.ColumnsOption = None,
    polarisation: opt.Polarisation = None,
    as_json: opt.AsJson = False,
    force: Annotated[
        bool, typer.Option("--force", help="Estimate even for a map unlike the training maps.")
    ] = False,
    classical: Annotated[
        bool, typer.Option("--classical", help="Give the exact likelihood's or KSW's answer too.")
    ] = False,
    samples: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Write posterior samples, for GetDist.")
    ] = None,
    plot: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="Draw each map, spectrum and posterior.")
    ] = None,
    allow: opt.Allow = None,
) -> None:
    """Read the parameters, with error bars, off real maps."""
    from cmbforge.platform.predict import predict_each

    options = opt.map_options(
        unit, ordering, frame, beam_arcmin, frequency_ghz, columns, polarisation
    )
    predictions = predict_each(
        run,
        maps,
        options,
        force=force,
        classical=classical,
        samples=samples,
        plot=plot,
        allow=allow or (),
    )
    if not print_predictions(predictions, as_json=as_json):
        raise typer.Exit(1)


@app.command()
def forecast(
    experiment: opt.ExperimentName, overrides: opt.Overrides = None, as_json: opt.AsJson = False
) -> None:
    """Give the information limit, and the disk, memory and time needed. Simulates nothing."""
    settings = _load(experiment, overrides)
    result = cmbforge.forecast(settings)
    if as_json:
        print(json.dumps(asdict(result)))
    else:
        print_forecast(result)


@app.command()
def reproduce(
    rows: Annotated[
        list[str] | None,
        typer.Argument(metavar="[ROW...]", help=f"Of {', '.join(row.name for row in ROWS)}."),
    ] = None,
    out: Annotated[str, typer.Option(metavar="FOLDER", help="For the runs.")] = "runs/reproduce",
    quick: Annotated[bool, typer.Option("--quick", help="A rough table, in minutes.")] = False,
    mnist: Annotated[
        str | None, typer.Option(metavar="FOLDER", help="MNIST's files, in place of a download.")
    ] = None,
    workers: opt.Workers = None,
    address: opt.Address = None,
) -> None:
    """Rerun the two papers' results beside ours. Run it again to continue where it stopped."""
    found = cmbforge.reproduce(
        rows or (), out, quick=quick, mnist=mnist, workers=workers, address=address
    )
    if sys.stdout.isatty():
        print_table(found.table)
    else:
        print(found.table.markdown())
    print(f"\n{found.table.caption}")
    if found.failures:
        raise InputError("\n".join(found.failures))


@app.command()
def presets(name: Annotated[str | None, typer.Argument(metavar="[NAME]")] = None) -> None:
    """List the presets, or print one to start from."""
    if name is not None:
        print(cmbforge.presets(name), end="")
        return
    for preset, description in cmbforge.presets().items():
        print(f"{preset:18}{description}")


@app.command()
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove the entries.")] = False,
) -> None:
    """Show where CAMB's results are kept, and their size. CMBFORGE_CACHE moves them."""
    held = cmbforge.cache(clear=clear)
    print(f"Folder: {held.folder}")
    print(f"{'Removed' if clear else 'Entries'}: {held.entries:,} ({held.size_bytes / 1e6:.2f} MB)")


@app.command("import")
def import_(
    experiment: opt.ExperimentName,
    folder: Annotated[str, typer.Argument(help="The folder of FITS or .npy maps.")],
    table: Annotated[str, typer.Argument(help="A CSV of file names, parameters and sky ids.")],
    out: opt.StoreOut,
    table_columns: Annotated[
        str | None, typer.Option(metavar="NAME,NAME", help="Names for all the table's columns.")
    ] = None,
    unit: opt.UnitOption = None,
    ordering: opt.Ordering = None,
    frame: opt.FrameOption = None,
    beam_arcmin: opt.Beam = None,
    frequency_ghz: opt.Frequency = None,
    columns: opt.ColumnsOption = None,
    polarisation: opt.Polarisation = None,
    overrides: opt.Overrides = None,
    workers: opt.Workers = None,
    address: opt.Address = None,
) -> None:
    """Turn your own simulations into a store."""
    settings = _load(experiment, overrides)
    options = opt.map_options(
        unit, ordering, frame, beam_arcmin, frequency_ghz, columns, polarisation
    )
    store = cmbforge.import_maps(
        settings,
        folder,
        table,
        out,
        options=options,
        table_columns=opt.names_in(table_columns) if table_columns else None,
        workers=workers,
        address=address,
    )
    print(store.path)


@app.command()
def noise(
    half1: Annotated[str, typer.Argument(help="The map from the first half of each ring.")],
    half2: Annotated[str, typer.Argument(help="The map from the second half.")],
    out: Annotated[str, typer.Option(metavar="FILE", help="The table of N_l to write.")],
    mask: Annotated[str | None, typer.Option(metavar="FILE", help="1 keeps, 0 cuts.")] = None,
    mask_columns: Annotated[
        str | None, typer.Option(metavar="NAME,NAME", help="Of a file of several masks.")
    ] = None,
    unit: opt.UnitOption = None,
    ordering: opt.Ordering = None,
    frame: opt.FrameOption = None,
    frequency_ghz: opt.Frequency = None,
    columns: opt.ColumnsOption = None,
    polarisation: opt.Polarisation = None,
) -> None:
    """Measure a noise spectrum and a variance map from the half difference of two half maps."""
    given = opt.map_options(unit, ordering, frame, None, frequency_ghz, columns, polarisation)
    (options,) = given.for_channels(1)
    picked = opt.names_in(mask_columns) if mask_columns else None
    measured = cmbforge.measure_noise(
        half1, half2, out, mask=mask, mask_columns=picked, options=options
    )
    print(measured.table, measured.plot, measured.variance_map, sep="\n")
