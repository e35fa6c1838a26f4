"""The options that several commands share, and how commands are grouped."""

from pathlib import Path
from typing import Annotated, Any

import typer


def argument(metavar: str, help: str) -> Any:
    return typer.Argument(metavar=metavar, help=help)


def option(metavar: str, help: str, *flags: str, **limits: Any) -> Any:
    return typer.Option(*flags, metavar=metavar, help=help, **limits)


def out_option(metavar: str, help: str) -> Any:
    return option(metavar, help, "--out", "-o")


JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
DebugOption = Annotated[bool, typer.Option("--debug", help="Show a traceback with an error.")]
WorkersOption = Annotated[int | None, option("N", "Processes to use. [default: every core]", min=1)]
SchedulerOption = Annotated[
    str | None, option("ADDRESS", "Work on this Dask cluster, whose machines share the folders.")
]
SeedOption = Annotated[int | None, option("N", "The random seed. [default: the project's, or 0]", min=0)]
LinkOption = Annotated[
    bool, typer.Option("--link", help="Make hard links, not copies. Editing such an image edits the original too.")
]
KeepFacesOption = Annotated[bool, typer.Option("--keep-faces", help="Do not obscure people's faces.")]
SheetOption = Annotated[Path | None, out_option("OUT", "The folder for the contact sheet. [default: here]")]
DeviceOption = Annotated[str | None, option("cpu|cuda:N", "Where to compute. [default: a GPU if there is one]")]
ConfidenceOption = Annotated[
    float | None,
    option(
        "P", "Give no label below this confidence; 0 forces one. [default: none for unknown products]", min=0, max=1
    ),
]


def group(name: str, help: str, **options: Any) -> typer.Typer:
    # Plain help: importing rich to draw it would double the time to answer.
    return typer.Typer(
        name=name,
        help=help,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
        **options,
    )


AllowImportOption = Annotated[
    list[str] | None, option("MODULE", "Let recipes run the steps of this module; may be repeated.", "--allow-import")
]
