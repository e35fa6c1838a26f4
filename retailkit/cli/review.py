import json
import os
import sys
import time
from contextlib import suppress
from typing import Annotated

import typer

from retailkit.cli.defaults import in_project
from retailkit.cli.grade import CropsArgument
from retailkit.cli.options import DebugOption, WorkersOption
from retailkit.cli.terminal import Command, say


def review(
    folder: CropsArgument = None,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="On 127.0.0.1; 0 takes a free one.")] = 0,
    browser: Annotated[bool, typer.Option(help="Open the page, where there is a terminal and a screen.")] = True,
    workers: WorkersOption = None,
    as_json: Annotated[bool, typer.Option("--json", help='Print {"url": …} once the page is ready.')] = False,
    debug: DebugOption = False,
) -> None:
    """Serve a page to correct difficulties and labels, and to reject crops.

    Each decision is saved at once, and `split` obeys it. Ctrl-C stops.
    """
    with Command(as_json, debug) as command:
        import webbrowser

        from retailkit.data import Project
        from retailkit.review import ReviewServer

        folder = in_project(folder, None if folder else Project.find(), "target", "a folder to review")
        with (
            ReviewServer(folder, port=port, workers=workers, progress=command.progress) as server,
            suppress(KeyboardInterrupt),
        ):
            command.end_progress()
            for line in *server.problems, f"Open {server.url} (Ctrl-C stops)":
                say(line)
            if as_json:
                print(json.dumps({"url": server.url}), flush=True)
            has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
            if browser and has_screen and sys.stderr.isatty():
                webbrowser.open(server.url)
            while True:
                time.sleep(3600)
        say("Stopped. Run `retailkit split` to apply the decisions.")
        raise typer.Exit(1 if server.problems else 0)
