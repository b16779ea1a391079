"""The arguments and options that several commands share."""

from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

if TYPE_CHECKING:
    from cmbforge.platform.files.map_options import MapOptions

ExperimentName = Annotated[
    str, Argument(metavar="EXPERIMENT", help="A preset's name or a YAML file.")
]
RunPath = Annotated[str, Argument(metavar="RUN", help="The folder of a trained run.")]
RunOut = Annotated[str, Option("--out", metavar="RUN", help="The folder for the run.")]
StoreOut = Annotated[str, Option("--out", metavar="STORE", help="The store to write.")]
Overrides = Annotated[
    list[str] | None, Option("--set", metavar="KEY.PATH=VALUE", help="Override a setting.")
]
Workers = Annotated[
    int | None,
    Option(
        min=1,
        help="Tasks at a time, and training workers. By default every core simulates and "
        "evaluates, and one worker (or one for each GPU) trains.",
    ),
]
Address = Annotated[
    str | None, Option(help="Join this Ray cluster. By default RAY_ADDRESS, or a private Ray.")
]
Allow = Annotated[
    list[str] | None,
    Option(
        metavar="MODULE:NAME",
        help="A class of your own that the model or the store may import. Importing runs code.",
    ),
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]

_PANEL = "What a file's header does not say. Give each once, or once for each channel"


def _fact(help: str, metavar: str | None = None) -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel=_PANEL)


UnitOption = Annotated[list[str] | None, _fact("K, mK, uK, uK_RJ or MJy/sr.")]
Ordering = Annotated[list[str] | None, _fact("ring or nested.")]
FrameOption = Annotated[list[str] | None, _fact("galactic (the default), ecliptic or equatorial.")]
Beam = Annotated[list[float] | None, _fact("The FWHM of the map's beam.")]
Frequency = Annotated[list[float] | None, _fact("For converting uK_RJ and MJy/sr.")]
ColumnsOption = Annotated[
    list[str] | None,
    _fact("The map's columns of T, QU or TQU: names, or numbers from 1.", "NAME,NAME"),
]
Polarisation = Annotated[list[str] | None, _fact("cosmo (the default) or iau, whose U is flipped.")]


def names_in(text: str) -> tuple[str, ...]:
    """From `a,b` or `[a, b]`."""
    return tuple(name.strip() for name in text.strip("[]").split(","))


def map_options(
    unit: UnitOption,
    ordering: Ordering,
    frame: FrameOption,
    beam_arcmin: Beam,
    frequency_ghz: Frequency,
    columns: ColumnsOption,
    polarisation: Polarisation,
) -> MapOptions:
    """From the flags, each given once or once for each channel."""
    from cmbforge.platform.files.map_options import MapOptions

    return MapOptions.from_lists(
        unit=unit,
        ordering=ordering,
        frame=frame,
        beam_arcmin=beam_arcmin,
        frequency_ghz=frequency_ghz,
        columns=[names_in(text) for text in columns or ()],
        polarisation=polarisation,
    )
