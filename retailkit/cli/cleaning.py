"""The commands that label crops, find their faults and review them."""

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

from retailkit.cli.defaults import project_options, project_path
from retailkit.cli.labels import VOC, FormatName
from retailkit.cli.options import LinkOption, SchedulerOption, WorkersOption, argument, option, out_option
from retailkit.cli.splitting import CropsArgument
from retailkit.cli.terminal import Command, as_command, say, table
from retailkit.errors import count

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


@as_command
def match(
    command: Command,
    catalogue: Annotated[Path, argument("CATALOGUE", "Packshots: <product>/<photo>, or <product>.jpg.")],
    images: Annotated[Path, argument("IMAGES", "Crops or photos; they need no labels.")],
    out: Annotated[Path, out_option("OUT", "The folder for labelled images; the rest go to OUT-unmatched.")],
    min_confidence: Annotated[float, option("P", "Give no label below this.", min=0, max=1)] = 0.5,
    labels: Annotated[Path | None, option("DIR", "Also write the boxes here, for labelImg.")] = None,
    to: Annotated[FormatName, typer.Option(case_sensitive=False, help="The format of those boxes.")] = VOC,
    link: LinkOption = False,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
) -> None:
    """Label images by finding a catalogue's packshots in them."""
    from retailkit.errors import first_few
    from retailkit.match import match_images

    result = match_images(
        catalogue,
        images,
        out,
        min_confidence=min_confidence,
        labels=labels,
        to=to.value,
        **project_options(catalogue, classes=None),
        link=link,
        workers=workers,
        scheduler=scheduler,
        progress=command.progress,
    )
    named, spread = sum(bool(i.label) for i in result.images), sum(i.by == "track" for i in result.images)
    along = f", {spread:,} of them along a track" if spread else ""
    lines = [f"Labelled {named:,} of {count(len(result.images), 'image')}{along}."]
    lines += [
        f"  {result.folder}  (see {result.sheet}, and check the doubtful ones with `retailkit review {out}`)"
    ] * bool(named)
    lines += [f"  {result.unmatched}  (the rest)"] * (named < len(result.images))
    lines += [f"Found in no image: {first_few(result.unseen)}."] * bool(result.unseen)
    command.finish(result, lines, result.problems)


_LISTED = 15


@as_command
def clean(
    command: Command,
    folder: CropsArgument = None,
    catalogue: CatalogueOption = None,
    backbone: Annotated[str, option("auto|none|NAME", "auto is DINOv2, where torch is installed.")] = "auto",
    review: Annotated[bool | None, typer.Option(help="Open the suspects in review. [default: on a terminal]")] = None,
    port: PortOption = 0,
    workers: WorkersOption = None,
) -> None:
    """Find wrong labels, junk and duplicates, and review them.

    No image is changed. --json lists every image.
    """
    from retailkit.clean import clean_dataset

    folder = project_path(folder, "target", "a folder to clean")
    result = clean_dataset(folder, catalogue=catalogue, backbone=backbone, workers=workers, progress=command.progress)
    suspects, counts = [image for image in result.images if image.suspect], result.counts
    rows = [[image.file, image.suspect, image.reason, f"{image.score:.2f}"] for image in suspects[:_LISTED]]
    lines = [table(["", "suspect", "reason", "score"], rows, left=3)] if rows else []
    lines.append(
        f"Of {count(len(result.images), 'image')}: {count(counts['label'], 'doubtful label')}, {counts['junk']:,} junk "
        f"and {count(counts['duplicate'], 'duplicate')}. Judged by {', '.join(result.evidence)}."
    )
    lines += [f"Note: {note}" for note in result.notes]
    if suspects and (sys.stderr.isatty() and sys.stdin.isatty() and not command.as_json if review is None else review):
        command.end_progress()
        for line in lines:
            command.show(line)
        serve(command, folder, catalogue, port, True, workers, "?show=suspects")
    again = f"To decide on them: retailkit review {shlex.quote(str(folder))}"
    command.finish(result, [*lines, *([again] if suspects else [])], result.problems)
