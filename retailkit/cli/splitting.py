"""The commands that grade, split, check and publish a dataset."""

from collections import Counter
from pathlib import Path
from typing import Any

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal, at_most, see, table
from retailkit.errors import count

_THIRDS = cli.flag("--thirds", help="Grade each product in equal thirds, however sharp it is.")
_LISTED = 20  # removed images and problems of a split, so that its summary fits a screen


@cli.command("grade", "crops")
@cli.CROPS
@_THIRDS
@cli.WORKERS
@cli.SCHEDULER
def grade(terminal: Terminal, folder: Path | None, **options: Any) -> None:
    """Grade crops as easy, medium or hard by their motion blur.

    --json lists every image.
    """
    folder = cli.project_path(folder, "target", "a folder to grade")
    result = rk.grade_dataset(folder, progress=terminal.progress, **options)
    kept = (image for image in result.images if not image.rejected)
    counted = Counter[tuple[str, str]]((image.label or "(unlabelled)", image.difficulty) for image in kept)
    labels = sorted({label for label, _ in counted})
    rows = [[label, *(f"{counted[label, difficulty]:,}" for difficulty in result.counts)] for label in labels]
    rows.append([f"In all, of {count(len(result.images), 'image')}", *(f"{n:,}" for n in result.counts.values())])
    terminal.finish(result, table(["", *result.counts], rows))


@cli.command("split", "", "crops -o splits --train 300 --val 30 --test 20")
@cli.CROPS
@cli.out_option("OUT", "The folder for train, val and test. [default: splits/]")
@cli.option("--train N", "Training images per class. [default: 620]", cli.FROM_0)
@cli.option("--val N", "Validation images per class. [default: 30]", cli.FROM_0)
@cli.option("--test N", "Test images per class and difficulty. [default: 50]", cli.FROM_0)
@_THIRDS
@cli.choice("--protocol", of=("takes", "paper"), help="`paper` draws at random, and leaks. [default: takes]")
@cli.choice("--layout", of=("plain", "retail71", "frames"), help="`frames` is for a detection set. [default: as fits]")
@cli.repeated("--mix O+E+MP", "For retail71; may be repeated. [default: O]", name="mixes")
@cli.option("--source DIR", "For retail71: clean photos. [default: source/]", cli.PATH)
@cli.option("--synth DIR", "For retail71: the levels. [default: synth/]", cli.PATH)
@cli.flag("--keep-faces", help="For retail71: do not obscure faces.")
@cli.LINK
@cli.SEED
@cli.WORKERS
def split(terminal: Terminal, folder: Path | None, out: Path | None, **options: Any) -> None:
    """Make training, validation and test sets that do not leak.

    A small class is split in proportion. Running it again adds new crops, and moves none. For frames with label
    files, the counts are of frames in all; by default, 15% each validate and test.
    """
    project = cli.find_project()
    options |= {name: cli.in_project(options[name], name) for name in ("source", "synth")}
    result = rk.split_dataset(
        cli.project_path(folder, "target", "a folder to split"),
        cli.project_path(out, "splits"),
        products=project.classes() if project and folder is None else (),
        progress=terminal.progress,
        **cli.project_options(**options),
    )
    removed = at_most([f"Removed {image}" for image in result.removed], _LISTED)
    done = f"{count(len(result.classes), 'class')}: {_by_subset(result.counts)}."
    rows = [
        [label, design, *(f"{number:,}" for number in counts.values())]
        for label, designs in result.designs.items()
        for design, counts in designs.items()
    ]
    designs = table(["Product", "Design", *result.counts], rows, left=2) if rows else None
    terminal.finish(result, *removed, designs, done, see(result.report), most_problems=_LISTED)


@cli.command("check", "splits")
@cli.argument("folder", "[DIR]", "A dataset or a folder of them. [default: the project]")
@cli.SHEET_OUT
@cli.WORKERS
def check(terminal: Terminal, folder: Path | None, out: Path | None, workers: int | None) -> None:
    """Check a dataset for damage, and a split for leaks."""
    from retailkit._core.paths import PROJECT_FILE
    from retailkit.split.audit import LOOKED_FOR

    folder = cli.project_path(folder, "", "a folder to check")
    sheets = out or folder if (folder / PROJECT_FILE).is_file() else cli.sheet_folder(out, folder)
    result = rk.check_dataset(folder, sheet_folder=sheets, workers=workers, progress=terminal.progress)
    verdict = ": no problems, and no leaks." if result.audited and not result.notes else ": no problems."
    checked = f"Checked {count(result.images, 'image')} of {count(result.classes, 'class')}"
    terminal.finish(
        result,
        checked + ("." if result.problems else verdict),
        LOOKED_FOR if result.audited else None,
        f"See the leaking pairs in {result.sheet}" if result.sheet else None,
        problems_are_result=True,
    )


@cli.command("publish", "-o ../dataset --to huggingface", "splits -o dataset --to imagefolder --include synth/E")
@cli.argument("folder", "[DIR]", "A split, a dataset or a detection set. [default: splits/]")
@cli.OUT
@cli.choice("--to", of=("huggingface", "ultralytics", "imagefolder", "coco"), help="What will load it.", required=True)
@cli.repeated("--include DIR", "A synthetic level or clean photos to train on too; may be repeated.", cli.PATH)
@cli.KEEP_FACES
@cli.option("--packshots DIR", "Faces that these show on a product are kept. [default: source/]", cli.PATH)
@cli.flag("--parquet/--no-parquet", help="Shards for Hugging Face. [default: above 99,000 images]", default=None)
@cli.WORKERS
def publish(terminal: Terminal, folder: Path | None, out: Path, **options: Any) -> None:
    """Write a dataset and its card for other tools to load. Nothing is uploaded."""
    folder = cli.project_path(folder, "splits", "a folder to publish")
    result = rk.publish_dataset(folder, out, progress=terminal.progress, **options)
    done = f"Wrote {count(len(result.classes), 'class')} to {out}: {_by_subset(result.counts)}."
    moved = sum(new not in (old, None) for old, new in enumerate(result.ids))
    renumbered = (
        f"{count(moved, 'class')} got another id than in the last version; the card lists them." if moved else None
    )
    version = f"It is {result.version}. Read {result.card} before you share it."
    terminal.finish(result, done, renumbered, version, most_problems=50)


def _by_subset(counts: dict[str, int]) -> str:
    return ", ".join(f"{number:,} {subset}" for subset, number in counts.items())
