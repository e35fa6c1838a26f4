"""Draws the cut-outs of a catalogue on one sheet, so that the wrong ones are found before anything is trained."""

from dataclasses import dataclass
from pathlib import Path

from retailkit._core.files import read_bytes
from retailkit._core.opencv import cv2
from retailkit._core.parallel import parallel_map
from retailkit._core.types import Image, Progress, StrPath
from retailkit.data.dataset import DatasetLike
from retailkit.data.opening import as_catalogue, open_part
from retailkit.data.results import Result
from retailkit.errors import FileError, Problem, count
from retailkit.imaging.images import decode_packshot, shrink
from retailkit.imaging.sheets import TILE_PX, Tile, contact_sheet, evenly_spaced, save_sheet
from retailkit.synth.scenes.packs import Pack, doubt_notes

_COLUMNS = 10
_MAX_TILES = 500  # a longer sheet is not looked at to its end, and some viewers refuse it


@dataclass(frozen=True)
class CutOutResult(Result):
    """The `sheet`, and for the file of each packshot whose cut-out is `doubtful`, the reason."""

    sheet: Path
    doubtful: dict[str, str]


def preview_cut_outs(
    catalogue: DatasetLike, out: StrPath, *, workers: int | None = None, progress: Progress | None = None
) -> CutOutResult:
    """Draw a sheet of the packshots as scenes cut them out. The doubtful ones come first, each beside its packshot.

    Args:
        catalogue: The packshots.
        out: The folder that gets `cut-outs-sheet.jpg`.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of packshots done, and their total.

    Returns:
        The sheet and the doubtful packshots. Those that cannot be read are among its problems.

    Raises:
        RetailkitError: No packshot can be read.

    Examples:
        >>> preview_cut_outs("catalogue", "synth").doubtful
        {}
    """
    dataset = as_catalogue(open_part(catalogue, "train"))
    tasks = [(dataset.path(sample).absolute(), sample.file) for sample in dataset]
    problems: list[Problem] = []
    doubtful: dict[str, str] = {}
    first: list[Tile] = []
    rest: list[Tile] = []
    for sample, drawn in zip(dataset, parallel_map(_draw, tasks, workers=workers, progress=progress), strict=True):
        if isinstance(drawn, Problem):
            problems.append(drawn)
            continue
        packshot, cut_out, shape, doubt = drawn
        if doubt:
            doubtful[sample.file] = doubt
            first += [Tile(packshot, sample.file), Tile(cut_out, f"? {doubt}")]
        else:
            rest.append(Tile(cut_out, f"{shape}  {sample.label}"))
    if not first and not rest:
        raise FileError(dataset.root, f"none of its packshots could be read ({problems[0]})")
    first = first[:_MAX_TILES]
    tiles = first + evenly_spaced(rest, _MAX_TILES - len(first))
    sheet = save_sheet(contact_sheet(tiles, _COLUMNS), Path(out), "cut-outs")
    notes, shown = doubt_notes(doubtful), len(tiles) - len(first) // 2
    if shown < len(dataset) - len(problems):
        notes.append(f"{sheet.name} has room for only {count(shown, 'cut-out')}, the doubtful ones first")
    return CutOutResult(sheet, doubtful, problems=tuple(problems), notes=tuple(notes))


def _draw(task: tuple[Path, str]) -> tuple[Image, Image, str, str | None] | Problem:
    """A packshot and its cut-out at the size of a tile, its shape, and any doubt."""
    path, file = task
    try:
        packshot = decode_packshot(read_bytes(path), file)
    except FileError as error:
        return error.problem(file)
    pack = Pack(packshot)
    cut_out = cv2.cvtColor(shrink(pack.pixels(TILE_PX), TILE_PX), cv2.COLOR_mRGBA2RGBA)
    return shrink(packshot, TILE_PX), cut_out, pack.shape, pack.doubt
