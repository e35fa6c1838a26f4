import json
import os
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from retailkit.cli.defaults import project_path
from retailkit.cli.grade import CropsArgument
from retailkit.cli.options import WorkersOption, option
from retailkit.cli.terminal import Command, as_command, say


@as_command
def review(
    command: Command,
    folder: CropsArgument = None,
    port: Annotated[int, option("N", "On 127.0.0.1; 0 takes a free one.", min=0, max=65535)] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, where there is a terminal and a screen.")] = True,
    workers: WorkersOption = None,
) -> None:
    """Serve a page to correct difficulties and labels, and to reject crops.

    Each decision is saved at once, and every stage obeys it. Ctrl-C stops. --json prints {"url": …}.
    """
    import webbrowser

    from retailkit.review import ReviewServer

    folder = project_path(folder, "target", "a folder to review")
    with (
        ReviewServer(folder, port=port, workers=workers, progress=command.progress) as server,
        suppress(KeyboardInterrupt),
    ):
        command.end_progress()
        for line in *server.problems, *(f"Note: {note}" for note in server.notes), f"Open {server.url} (Ctrl-C stops)":
            say(line)
        if command.as_json:
            print(json.dumps({"url": server.url}), flush=True)
        has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if browser and has_screen and sys.stderr.isatty():
            webbrowser.open(server.url)
        while True:
            time.sleep(3600)
    say(
        f"Stopped. The decisions are in {server.log}. To apply them, run `retailkit build`, or repeat the later stages."
    )
    raise typer.Exit(1 if server.problems else 0)
