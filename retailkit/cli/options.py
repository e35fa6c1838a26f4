"""The options that several commands share, and how commands are grouped."""

from pathlib import Path
from typing import Annotated

import typer

JsonOption = Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")]
DebugOption = Annotated[bool, typer.Option("--debug", help="Show a traceback with an error.")]
WorkersOption = Annotated[int | None, typer.Option(min=1, metavar="N", help="Processes to use. [default: every core]")]
SchedulerOption = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Work on this Dask cluster, whose machines share the folders.")
]
SheetOption = Annotated[Path | None, typer.Option("--out", "-o", metavar="OUT", help="Gets the sheet. [default: here]")]
DeviceOption = Annotated[str | None, typer.Option(metavar="cpu|cuda:N", help="[default: a GPU if there is one]")]
ConfidenceOption = Annotated[
    float, typer.Option(min=0, max=1, metavar="P", help="Give no label below this confidence.", show_default=False)
]


def group(help: str) -> typer.Typer:
    # Plain help: importing rich to draw it would double the time to answer.
    return typer.Typer(
        help=help,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
