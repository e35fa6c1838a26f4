"""Builds a hand bank from the most unlike hands in a folder of any size."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.parallel import parallel_map
from retailkit._core.paths import relative_path
from retailkit._core.types import Pixels, Progress, StrPath
from retailkit.data.results import DatasetResult
from retailkit.data.writer import DatasetWriter, remove_all, require_same_source, require_separate
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.images import encode_image, shrink
from retailkit.imaging.sheets import Tile, contact_sheet, save_sheet_beside
from retailkit.synth.hand_cutting import HandFile, cut_out, find_hands

DEFAULT_COUNT = 392
_STORED_PX = 384
_GRID = 12
_DESCRIPTOR = _GRID * _GRID + 3 + 16
_TILE_PX, _MAX_TILES = 96, 1024


@dataclass(frozen=True)
class HandImport(DatasetResult):
    """`found` hands could be cut out, and `kept` of them are in `folder`."""

    sheet: Path
    found: int
    kept: int


def import_hands(
    source: StrPath,
    out: StrPath,
    *,
    count: int = DEFAULT_COUNT,
    workers: int | None = None,
    progress: Progress | None = None,
) -> HandImport:
    """Cut hands out, and keep the most diverse. Each is reduced to 163 bytes for choosing, so memory stays small.

    Args:
        source: An Ego2Hands tree, RGBA cut-outs, photos with masks or green-screen photos.
        out: The folder to give as `hands`.
        count: The most hands to keep.
        workers: The number of processes. The default is one for each core.
        progress: Receives the number of items done, and their total.

    Returns:
        The numbers found and kept, and a contact sheet.

    Raises:
        RetailkitError: The folder holds no hands, or `out` holds something else or is being written.
    """
    if count < 1:
        raise RetailkitError(f"count must be 1 or more, not {count}")
    root, folder = Path(source), Path(out)
    require_separate(root, folder)
    files = find_hands(root)
    descriptors = np.empty((len(files), _DESCRIPTOR), np.uint8)
    usable: list[HandFile] = []
    problems = []
    described = parallel_map(partial(_describe, root.absolute()), files, workers=workers, progress=progress)
    for hand, result in zip(files, described, strict=True):
        if isinstance(result, Problem):
            problems.append(result)
        else:
            descriptors[len(usable)] = np.frombuffer(result, np.uint8)
            usable.append(hand)
    if not usable:
        first = f" ({problems[0]})" if problems else ""
        raise FileError(root, f"holds no hands{first}; give RGBA cut-outs, photos with masks or green-screen photos")

    chosen = [usable[index] for index in farthest_point_sample(descriptors[: len(usable)], count)]
    with DatasetWriter(folder, "hands") as writer:
        require_same_source(writer, root)
        writer.describe({"source": relative_path(root, folder)})
        names = set()
        tiles: list[Tile] = []
        for hand in chosen:
            pixels = _stored(cut_out(root, hand))
            data = encode_image(pixels, "png")
            name = f"{content_hash(data)[:16]}.png"
            writer.add(name, None, data, {"origin": hand.file})
            names.add(name)
            if len(tiles) < _MAX_TILES:
                tiles.append(Tile(shrink(pixels, _TILE_PX), name[:8]))
        problems += remove_all(writer, sorted(set(writer.files()) - names))
    sheet = save_sheet_beside(contact_sheet(tiles, max(10, round(len(tiles) ** 0.5)), _TILE_PX), folder)
    return HandImport(folder, sheet, len(usable), len(names), problems=tuple(problems))


def farthest_point_sample(descriptors: Pixels, count: int) -> list[int]:
    """Farthest-point sampling, from the most typical row. A row equal to a chosen one is never chosen."""
    nearest = np.full(len(descriptors), np.inf, np.float32)
    chosen = [int(_distances(descriptors, descriptors.mean(axis=0).astype(np.uint8)).argmin())]
    while len(chosen) < count:
        np.minimum(nearest, _distances(descriptors, descriptors[chosen[-1]]), out=nearest)
        if nearest.max() == 0:
            break
        chosen.append(int(nearest.argmax()))
    return chosen


def _distances(rows: Pixels, row: Pixels) -> Pixels:
    """Squared. In pieces, so that no large array is made."""
    steps = (cv2.absdiff(piece, np.tile(row, (len(piece), 1))) for piece in np.array_split(rows, len(rows) // 2048 + 1))
    return np.concatenate([np.einsum("ij,ij->i", step := part.astype(np.float32), step) for part in steps])


def _describe(root: Path, hand: HandFile) -> bytes | Problem:
    try:
        rgba = cut_out(root, hand)
    except FileError as error:
        return error.problem(hand.file)
    alpha = shrink(np.ascontiguousarray(rgba[..., 3]), 4 * _GRID)
    square = np.zeros((max(alpha.shape),) * 2, np.uint8)
    top, left = (square.shape[0] - alpha.shape[0]) // 2, (square.shape[1] - alpha.shape[1]) // 2
    square[top : top + alpha.shape[0], left : left + alpha.shape[1]] = alpha
    # Weighted so that a very different skin tone counts about as much as a very different pose.
    outline = cv2.resize(square, (_GRID, _GRID), interpolation=cv2.INTER_AREA) // 4
    colour = cv2.mean(rgba, (rgba[..., 3] > 128).view(np.uint8))[:3]
    # A trace of the content hash, so that only true copies are at no distance from each other.
    trace = bytes(int(digit, 16) & 3 for digit in content_hash(rgba.tobytes())[:16])
    return outline.tobytes() + bytes(round(channel) for channel in colour) + trace


def _stored(rgba: Pixels) -> Pixels:
    """Shrunk while premultiplied, so that hidden colour cannot bleed into the edge; and never wholly opaque."""
    if max(rgba.shape[:2]) > _STORED_PX:
        rgba = cv2.cvtColor(shrink(cv2.cvtColor(rgba, cv2.COLOR_RGBA2mRGBA), _STORED_PX), cv2.COLOR_mRGBA2RGBA)
    return cv2.copyMakeBorder(rgba * (rgba[..., 3:] > 0), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
