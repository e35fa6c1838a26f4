"""The commands that read label files, label crops from a catalogue, find their faults and review them."""

import json
import os
import shlex
import signal
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from functools import wraps
from pathlib import Path
from typing import Any, NoReturn

import click

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal, see, table
from retailkit.errors import RetailkitError, count, first_few
from retailkit.labels.formats import FORMAT_NAMES, WRITTEN_FORMATS

MAP = cli.repeated("--map OLD=NEW", "Rename or merge classes; may be repeated.", name="mapped")
_SINGLE_CLASS = cli.flag("--single-class", help="Merge all classes, but those mapped, to `product`.")
_PACKSHOTS_HELP = "Packshots: <product>/<photo>, or <product>.jpg."
_CATALOGUE = cli.option("--catalogue DIR", _PACKSHOTS_HELP, cli.PATH)
_PORT = cli.option("--port N", "The port on 127.0.0.1; 0 takes a free one.", click.IntRange(0, 65535), default=0)
_SUSPECTS_LISTED = 15  # so that the summary fits a screen


def reads_labels(function: cli.Callback) -> cli.Callback:
    """Adds the folder of label files and the options that say how to read it. The command gets them as `labels`."""

    @cli.argument("folder", "DIR", "Images and their labels, at any depth.")
    @cli.choice("--from", "format", of=FORMAT_NAMES, help="Read this format alone. [default: detect]")
    @cli.option("--encoding NAME", "For files that are not Unicode, e.g. cp949.")
    @cli.option("--classes FILE", "A class list in place of the folder's.", cli.PATH)
    @wraps(function)
    def read(terminal: Terminal, folder: Path, format: Any, encoding: str, classes: Path, **options: Any) -> None:
        from retailkit.labels.reading import as_labels

        names = _new_names(options.pop("mapped", ()), options.pop("single_class", False))
        labels = rk.read_labels(folder, format=format, encoding=encoding, classes=classes)
        terminal.remark(labels.notes)
        function(terminal, labels=as_labels(labels).renamed(names) if names else labels, **options)

    return read


def _new_names(pairs: Sequence[str], single_class: bool) -> dict[str, str]:
    from retailkit.labels.boxes import PRODUCT

    names: dict[str, str] = {}
    for pair in pairs:
        old, equals, new = pair.rpartition("=")
        if not equals or names.setdefault(old, new) != new:
            raise RetailkitError(f"--map takes OLD=NEW, once for each class, not {pair!r}")
    return {"*": PRODUCT} | names if single_class else names


@cli.command("check", "frames")
@cli.SHEET_OUT
@reads_labels
def check(terminal: Terminal, labels: "rk.labels.LabelSet", out: Path | None) -> None:
    """List every problem with its file and line, and draw the boxes."""
    result = rk.labels.check_labels(labels, sheet_folder=cli.sheet_folder(out, labels.root))
    found = f"{count(result.images, 'image')}, {count(result.boxes, 'box')}; {', '.join(result.formats) or 'unread'}"
    boxes = table(["", "boxes"], ([name, f"{number:,}"] for name, number in result.classes.items()))
    terminal.finish(result, found, boxes, see(result.sheet), problems_are_result=True)


@cli.command("convert", "frames -o out --to yolo", "frames -o out --to voc --map coke=cola")
@cli.OUT
@cli.choice("--to", of=WRITTEN_FORMATS, help="The format to write.", required=True)
@MAP
@_SINGLE_CLASS
@cli.flag("--no-images", help="Write the labels without copies of the images.")
@reads_labels
def convert(terminal: Terminal, labels: "rk.labels.LabelSet", out: Path, to: Any, no_images: bool) -> None:
    """Write the labels in another format, beside copies of the images."""
    result = rk.convert_labels(labels, out, to, images=not no_images, progress=terminal.progress)
    done = f"Wrote {count(result.boxes, 'box')} of {count(result.images, 'image')} to {out}, as {to}."
    terminal.finish(result, done)


@cli.command("crop", "frames -o crops --margin 0.1")
@cli.OUT
@cli.option("--margin FRACTION", "The margin on each side of a box.", cli.FRACTION, default=0)
@MAP
@_SINGLE_CLASS
@reads_labels
@cli.WORKERS
def crop(terminal: Terminal, labels: "rk.labels.LabelSet", out: Path, **options: Any) -> None:
    """Cut the boxes out, as OUT/<class>/<image>."""
    result = rk.crop_labels(labels, out, progress=terminal.progress, **options)
    sheet = f"; see {result.sheet}" if result.sheet else "."
    terminal.finish(result, f"{out} has {count(result.crops, 'crop')}{sheet}")


group = cli.CommandGroup(
    "labels", [check, convert, crop], help="Check, convert and crop label files, such as labelImg's."
)


@cli.command("match", "packshots crops -o matched")
@cli.argument("catalogue", "CATALOGUE", _PACKSHOTS_HELP)
@cli.argument("images", "IMAGES", "Crops or photos; they need no labels.")
@cli.out_option("OUT", "The folder for labelled images; the rest go to OUT-unmatched.", required=True)
@cli.option("--min-confidence P", "Give no label below this.", cli.FRACTION, default=0.5)
@cli.option("--labels DIR", "Also write the boxes here, for labelImg.", cli.PATH)
@cli.BOX_FORMAT
@cli.LINK
@cli.WORKERS
@cli.SCHEDULER
def match(terminal: Terminal, catalogue: Path, images: Path, out: Path, **options: Any) -> None:
    """Label images by finding a catalogue's packshots in them."""
    options = cli.project_options(catalogue, classes=None, **options)
    result = rk.match_images(catalogue, images, out, progress=terminal.progress, **options)
    named = sum(bool(image.label) for image in result.images)
    spread = sum(image.by in ("track", "look-alike") for image in result.images)
    along = f", {spread:,} of them from their track or their look-alikes" if spread else ""
    groups = len({image.look_alikes for image in result.images} - {None})
    to_ask = f"; review asks once about each of {count(groups, 'group')} of look-alikes" if groups else ""
    advice = f"see {result.sheet}, and check the doubtful ones with `retailkit review {out}`"
    terminal.finish(
        result,
        f"Labelled {named:,} of {count(len(result.images), 'image')}{along}.",
        f"  {result.folder}  ({advice})" if named else None,
        f"  {result.unmatched}  (the rest{to_ask})" if named < len(result.images) else None,
        f"Found in no image: {first_few(result.unseen)}." if result.unseen else None,
    )


@cli.command("clean", "", "crops --catalogue packshots")
@cli.CROPS
@_CATALOGUE
@cli.option("--backbone auto|none|NAME", "auto is DINOv2, where torch is installed.", default="auto")
@cli.flag("--review/--no-review", help="Open the suspects in review. [default: on a terminal]", default=None)
@_PORT
@cli.WORKERS
@cli.DEFAULT_DEVICE
def clean(
    terminal: Terminal, folder: Path | None, backbone: str, review: bool | None, port: int, **options: Any
) -> None:
    """Find wrong labels, junk and duplicates, and review them.

    No image is changed. --json lists every image.
    """
    from retailkit.review.server import is_under_review

    folder = cli.project_path(folder, "target", "a folder to clean")
    result = rk.clean_dataset(folder, backbone=backbone, progress=terminal.progress, **options)
    rows = [[image.file, image.suspect, image.reason, f"{image.score:.2f}"] for image in result.images if image.suspect]
    counts = result.counts
    found = (
        f"Of {count(len(result.images), 'image')}: {count(counts['label'], 'doubtful label')}, {counts['junk']:,} junk "
        f"and {count(counts['duplicate'], 'duplicate')}. Judged by {', '.join(result.evidence)}."
    )
    if not rows:
        terminal.finish(result, found)
    terminal.show(table(["", "suspect", "reason", "score"], rows[:_SUSPECTS_LISTED], left=3), found)
    if is_under_review(result.folder):
        terminal.finish(result, "The review page that is open shows them now.")
    if review or (review is None and sys.stderr.isatty() and sys.stdin.isatty() and not terminal.as_json):
        terminal.remark(result.notes)
        _serve(terminal, folder, "crops?show=suspects", browser=True, port=port, **options)
    terminal.finish(result, f"To decide on them: retailkit review {shlex.quote(str(folder))}")


@cli.command("review", "", "labelled --port 8000")
@cli.CROPS
@_CATALOGUE
@_PORT
@cli.flag("--browser/--no-browser", help="Open the page, where there is a terminal and a screen.", default=True)
@cli.WORKERS
def review(terminal: Terminal, folder: Path | None, **options: Any) -> None:
    """Correct labels, difficulties and boxes in the browser.

    Each decision is saved at once, and every stage obeys it. Ctrl-C stops. --json prints {"url": …}.
    """
    _serve(terminal, cli.project_path(folder, "target", "a folder to review"), "", **options)


def _serve(terminal: Terminal, folder: Path, query: str, browser: bool, **options: Any) -> NoReturn:
    import webbrowser

    server = rk.review.ReviewServer(folder, progress=terminal.progress, **options)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with server, suppress(KeyboardInterrupt):
        url = server.url + query
        unread = server.problems
        for problem in unread:
            terminal.tell(str(problem))
        terminal.remark(server.notes)
        terminal.show(f"Open {url} (Ctrl-C stops)")
        if terminal.as_json:
            print(json.dumps({"url": url}), flush=True)
        has_screen = sys.platform != "linux" or os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
        if browser and has_screen and sys.stderr.isatty():
            webbrowser.open(url)
        while True:
            time.sleep(3600)
    for problem in server.problems[len(unread) :]:
        terminal.tell(str(problem))
    build = _build_command(folder)
    terminal.tell(f"Stopped. The decisions are in {server.log}. To apply them to later outputs, run `{build}`.")
    sys.exit(1 if server.problems else 0)


def _build_command(folder: Path) -> str:
    """In a project, `build` finds every output. Elsewhere they usually lie beside the dataset."""
    from retailkit.data.lineage import lineage
    from retailkit.project.project import project_root_around

    where = os.path.relpath(project_root_around(folder) or lineage(folder)[0].parent)
    return "retailkit build" if os.path.samefile(where, ".") else f"retailkit build {shlex.quote(where)}"
