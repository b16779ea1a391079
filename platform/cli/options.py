"""The arguments and options that several commands share."""

from typing import Annotated

from typer import Argument, Option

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
        help="Simulation tasks at a time, and training workers. By default every core "
        "simulates, and one worker (or one for each GPU) trains.",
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

_PANEL = "What a file's header does not say"
Unit = Annotated[str | None, Option(help="K, mK, uK, uK_RJ or MJy/sr.", rich_help_panel=_PANEL)]
Ordering = Annotated[str | None, Option(help="ring or nested.", rich_help_panel=_PANEL)]
Frame = Annotated[
    str | None,
    Option(help="galactic (the default), ecliptic or equatorial.", rich_help_panel=_PANEL),
]
Beam = Annotated[float | None, Option(help="The FWHM of the map's beam.", rich_help_panel=_PANEL)]
Frequency = Annotated[
    float | None, Option(help="For converting uK_RJ and MJy/sr.", rich_help_panel=_PANEL)
]
