import json
import os
import shlex
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated, NoReturn

import typer

from retailkit.cli.defaults import project_path
from retailkit.cli.grade import CropsArgument
from retailkit.cli.options import WorkersOption, option
from retailkit.cli.terminal import Command, as_command, say

CatalogueOption = Annotated[Path | None, option("DIR", "Packshots: <product>/<photo>, or <product>.jpg.")]
PortOption = Annotated[int, option("N", "The port on 127.0.0.1; 0 takes a free one.", min=0, max=65535)]


@as_command
def review(
    command: Command,
    folder: CropsArgument = None,
    catalogue: CatalogueOption = None,
    port: PortOption = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, where there is a terminal and a screen.")] = True,
    workers: WorkersOption = None,
) -> None:
    """Correct labels and difficulties in the browser.

    Each decision is saved at once, and every stage obeys it. Ctrl-C stops. --json prints {"url": …}.
    """
    serve(command, project_path(folder, "target", "a folder to review"), catalogue, port, browser, workers)


def serve(
    command: Command,
    folder: Path,
    catalogue: Path | None,
    port: int,
    browser: bool,
    workers: int | None,
    query: str = "",
) -> NoReturn:
    import webbrowser

    from retailkit.data.lineage import lineage
    from retailkit.project.project import project_root_around
    from retailkit.review import ReviewServer

    server = ReviewServer(folder, catalogue=catalogue, port=port, workers=workers, progress=command.progress)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server, suppress(KeyboardInterrupt):
        command.end_progress()
        url, unread = server.url + query, server.problems
        for line in *unread, *(f"Note: {note}" for note in server.notes):
            say(line)
        command.show(f"Open {url} (Ctrl-C stops)")
        if command.as_json:
            print(json.dumps({"url": url}), flush=True)
        has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if browser and has_screen and sys.stderr.isatty():
            webbrowser.open(url)
        while True:
            time.sleep(3600)
    for problem in server.problems[len(unread) :]:
        say(problem)
    # In a project, `build` finds every output. Elsewhere they usually lie beside the dataset.
    where = project_root_around(folder) or lineage(folder)[0].parent
    argument = "" if where.resolve() == Path.cwd().resolve() else f" {shlex.quote(os.path.relpath(where))}"
    say(f"Stopped. The decisions are in {server.log}. To apply them to later outputs, run `retailkit build{argument}`.")
    raise typer.Exit(1 if server.problems else 0)
