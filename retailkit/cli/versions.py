"""The command that compares two versions of a dataset."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal
from retailkit.errors import count, first_few

if TYPE_CHECKING:
    from retailkit.publish import DiffResult

_PRODUCT_LINES = {
    "added": ("Added", "{product}"),
    "removed": ("Removed", "{product}"),
    "renamed": ("Renamed", "{old} to {new}"),
    "merged": ("Merged", "{old} into {new}"),
    "barcode": ("Changed the barcode of", "{product}"),
    "category": ("Changed the category of", "{product}"),
}
_IMAGE_LINES = {
    "added": "Added",
    "removed": "Removed",
    "relabelled": "Relabelled",
    "boxes": "Changed the boxes of",
    "moved": "Moved",
    "regraded": "Changed the difficulty of",
    "altered": "Changed the pixels of",
}


@cli.command("diff", "last-week dataset")
@cli.argument("old", "OLD", "A published copy or its version.jsonl; or a split or another dataset.")
@cli.argument("new", "NEW", "The same for the later version.")
def diff(terminal: Terminal, old: Path, new: Path) -> None:
    """Show what changed between two versions, and if scores compare."""
    result = rk.diff_datasets(old, new)
    changes = [*_product_lines(result), *_image_lines(result)] or ["Nothing changed."]
    verdict = "Scores can be compared: the test sets are the same."
    if not result.comparable:
        shared = f" They share {count(result.shared_test_images, 'test image')}." if result.shared_test_images else ""
        verdict = f"Scores cannot be compared: {'; '.join(result.reasons)}.{shared}"
    terminal.finish(result, f"Old: {old}, {result.old}", f"New: {new}, {result.new}", *changes, verdict)


def _product_lines(result: "DiffResult") -> Iterator[str]:
    for change, (verb, form) in _PRODUCT_LINES.items():
        named = [form.format(**vars(each)) for each in result.products if each.change == change]
        if named:
            yield f"{verb} {count(len(named), 'product')}: {first_few(named)}."
    renumbered = sum(new not in (old, None) for old, new in enumerate(result.ids))
    if renumbered:
        yield f"Changed the class id of {count(renumbered, 'product')}."


def _image_lines(result: "DiffResult") -> Iterator[str]:
    for change, verb in _IMAGE_LINES.items():
        changed = [each for each in result.images if each.change == change]
        is_pair = change in ("relabelled", "moved")
        places = Counter(f"from {each.old} to {each.new}" if is_pair else f"in {each.subset}" for each in changed)
        parts = [f"{number:,} {place}" for place, number in places.most_common()]
        if parts:
            yield f"{verb} {count(len(changed), 'image')}: {first_few(parts)}."
