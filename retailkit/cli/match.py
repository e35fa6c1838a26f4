from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import owner
from retailkit.cli.labels import Format
from retailkit.cli.options import DebugOption, JsonOption, SchedulerOption, WorkersOption
from retailkit.cli.terminal import Command
from retailkit.errors import count


def match(
    catalogue: Annotated[
        Path, typer.Argument(metavar="CATALOGUE", help="Packshots: <product>/<photo>, or <product>.jpg.")
    ],
    images: Annotated[Path, typer.Argument(metavar="IMAGES", help="Crops or photos; they need no labels.")],
    out: Annotated[
        Path, typer.Option("--out", "-o", metavar="OUT", help="Gets OUT/<product>/; the rest go to OUT-unmatched.")
    ],
    min_confidence: Annotated[float, typer.Option(min=0, max=1, metavar="P", help="Give no label below this.")] = 0.5,
    labels: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write the boxes here, for labelImg.")] = None,
    to: Annotated[Format, typer.Option(case_sensitive=False, help="The format of those boxes.")] = Format.voc,
    workers: WorkersOption = None,
    scheduler: SchedulerOption = None,
    as_json: JsonOption = False,
    debug: DebugOption = False,
) -> None:
    """Label images by finding a catalogue's packshots in them."""
    with Command(as_json, debug) as command:
        from retailkit.data import Project
        from retailkit.errors import first_few
        from retailkit.match import match_images

        own = owner(Project.find(), catalogue)
        result = match_images(
            catalogue,
            images,
            out,
            min_confidence=min_confidence,
            labels=labels,
            to=to.value,
            classes=own.classes() if own else (),
            workers=workers,
            scheduler=scheduler,
            progress=command.progress,
        )
        named, spread = (
            sum(image.by in kinds for image in result.images) for kinds in (("match", "track"), ("track",))
        )
        along = f", {spread:,} of them along a track" if spread else ""
        lines = [f"Labelled {named:,} of {count(len(result.images), 'image')}{along}."]
        lines += [
            f"  {result.folder}  (see {result.sheet}, and check the doubtful ones with `retailkit review {out}`)"
        ] * bool(named)
        lines += [f"  {result.unmatched}  (the rest)"] * (named < len(result.images))
        lines += [f"Found in no image: {first_few(result.unseen)}."] * bool(result.unseen)
        command.finish(result, lines, result.problems)
