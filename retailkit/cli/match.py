from pathlib import Path
from typing import Annotated

import typer

from retailkit.cli.defaults import project_options
from retailkit.cli.labels import VOC, FormatName
from retailkit.cli.options import LinkOption, SchedulerOption, WorkersOption, argument, option, out_option
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import count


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
