"""Builds a hand bank: finds the hands in a folder of any size, cuts them out, and keeps the most unlike."""

import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.parallel import parallel_map
from retailkit._core.paths import relative_path
from retailkit._core.types import Array, Features, Image, Mask, Progress, StrPath
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.folders import scan
from retailkit.data.opening import open_input, path_of
from retailkit.data.results import DatasetResult
from retailkit.data.writer import DatasetWriter, remove_all, require_separate
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.images import decode_with_alpha, encode_image, shrink
from retailkit.imaging.sheets import Tile, contact_sheet, save_sheet_beside
from retailkit.synth.dataset_synthesis import require_nothing_lost
from retailkit.synth.hand_bank import crop_to_opaque, with_full_range_alpha

DEFAULT_COUNT = 392
_STORED_PX = 384  # a little more than a hand spans in a usual crop
_KEY_PX = 1024  # a green screen is keyed at this size
_MIN_GREEN = 0.08  # the least greenness of a screen
_GRID = 12  # the cells along each side of the outline by which hands are compared
_TILE_PX = 96
_MAX_TILES = 1024  # a larger sheet would be of no use
_MASK_NAME = re.compile(r"[._ -](mask|seg|alpha|matte)$", re.IGNORECASE)
_MASK_FOLDERS = frozenset({"mask", "masks", "mattes", "segmentations"})
_NOT_HANDS = frozenset({"background", "backgrounds", "eval"})
_PHOTO_FOLDERS = frozenset({"image", "images", "img", "imgs", "photos", "rgb"})


@dataclass(frozen=True)
class HandImport(DatasetResult):
    """`found` hands could be cut out, and `kept` of them are in `folder`."""

    sheet: Path
    found: int
    kept: int


def import_hands(
    source: DatasetLike,
    out: StrPath,
    *,
    count: int = DEFAULT_COUNT,
    workers: int | None = None,
    progress: Progress | None = None,
) -> HandImport:
    """Cut hands out, and keep the most diverse. Each is reduced to 163 bytes for choosing, so memory stays small.

    Args:
        source: An Ego2Hands tree, RGBA cut-outs, photos with masks or green-screen photos. A filter need
            keep only the photos, since their masks are found beside them.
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
    folder = Path(out)
    # A folder is no dataset yet, and opening it as one would read all its masks and energy maps for their hashes.
    photos = open_input(source) if isinstance(source, Dataset) else None
    root = photos.root if photos else path_of(source)
    require_separate(root, folder)
    files = find_hands(root)
    if photos:
        selected = {sample.file for sample in photos}
        files = [hand for hand in files if hand.file in selected]
    described = list(parallel_map(partial(_describe, root.absolute()), files, workers=workers, progress=progress))
    usable = {hand: result for hand, result in zip(files, described, strict=True) if isinstance(result, bytes)}
    problems = [result for result in described if isinstance(result, Problem)]
    if not usable:
        first = f" ({problems[0]})" if problems else ""
        raise FileError(root, f"holds no hands{first}; give RGBA cut-outs, photos with masks or green-screen photos")

    hands = list(usable)
    descriptors = np.frombuffer(b"".join(usable.values()), np.uint8).reshape(len(hands), -1)
    with DatasetWriter(folder, "hands") as writer:
        require_nothing_lost(writer, root, {hand.file for hand in files}, bool(photos and photos.is_selection))
        writer.describe({"source": relative_path(root, folder)})
        names = set()
        tiles: list[Tile] = []
        for index in _farthest_point_sample(descriptors, count):
            pixels = _stored(_cut_out(root, hands[index]))
            data = encode_image(pixels, "png")
            name = f"{content_hash(data)[:16]}.png"
            writer.add(name, None, data, {"origin": hands[index].file})
            names.add(name)
            if len(tiles) < _MAX_TILES:
                tiles.append(Tile(shrink(pixels, _TILE_PX), name[:8]))
        problems += remove_all(writer, sorted(set(writer.files()) - names))
    sheet = save_sheet_beside(contact_sheet(tiles, max(10, round(len(tiles) ** 0.5)), _TILE_PX), folder)
    return HandImport(folder, sheet, len(usable), len(names), problems=tuple(problems))


class HandFile(NamedTuple):
    """Paths are relative to the folder that was searched."""

    file: str
    mask: str | None
    ego2hands: bool


def find_hands(root: Path) -> list[HandFile]:
    """`a.jpg` has the mask `a_mask.png` or `masks/a.png`. Ego2Hands' `energy` and `vis` pictures are ignored, as
    are the `backgrounds/` and `eval/` of its root."""
    photos: list[tuple[str, str, bool]] = []
    masks: dict[str, str] = {}
    folders = list(scan(root).walk())
    has_ego2hands = any("energy" in name for folder in folders for name in folder.images)
    for folder in folders:
        parts = folder.path.relative_to(root).parts
        if has_ego2hands and not _NOT_HANDS.isdisjoint(parts):
            continue
        in_masks = any(part.lower() in _MASK_FOLDERS for part in parts)
        place = "/".join(part for part in parts if part.lower() not in _MASK_FOLDERS | _PHOTO_FOLDERS)
        # Only beside an energy map is "vis" a mark of Ego2Hands; elsewhere it may be "elvis.png".
        ego2hands = any("energy" in name for name in folder.images)
        for name in folder.images:
            if "energy" in name or ("vis" in name if ego2hands else re.search(r"(?<![a-zA-Z])vis(?![a-z])", name)):
                continue
            stem, file = name.rpartition(".")[0] or name, "/".join([*parts, name])
            if in_masks or _MASK_NAME.search(stem):
                masks[f"{place}/{_MASK_NAME.sub('', stem)}"] = file
            else:
                photos.append((file, f"{place}/{stem}", ego2hands))
    found = [HandFile(file, masks.get(key), ego2hands) for file, key, ego2hands in photos]
    used = {hand.mask for hand in found}
    # A "mask" with no photo may be a cut-out itself; if it is not, reading it reports it.
    return found + [HandFile(file, None, False) for file in masks.values() if file not in used]


def _cut_out(root: Path, hand: HandFile) -> Image:
    """RGBA with straight alpha, cropped to its opaque pixels, with green spill removed."""
    path = root / hand.file
    pixels = decode_with_alpha(read_bytes(path), path)
    green = hand.ego2hands
    if hand.mask is not None:
        pixels = np.dstack([pixels[..., :3], _read_mask(root / hand.mask, pixels, path)])
    elif pixels.shape[2] != 4 or with_full_range_alpha(pixels)[..., 3].min() == 255:
        photo = shrink(np.ascontiguousarray(pixels[..., :3]), _KEY_PX)
        alpha = _key_green(photo)
        if alpha is None:
            raise FileError(path, f"has no transparency, no green screen and no mask; add {path.stem}_mask.png")
        pixels, green = np.dstack([photo, alpha]), True
    rgba = np.ascontiguousarray(crop_to_opaque(pixels, path))
    if green or _has_spill(rgba):
        rgba[..., :3] = _remove_spill(np.ascontiguousarray(rgba[..., :3]))
    return rgba


def _read_mask(path: Path, photo: Image, name: Path) -> Mask:
    try:
        pixels = decode_with_alpha(read_bytes(path), path)
    except FileError as error:
        raise FileError(name, f"its mask {path.name} {error.cause}") from error
    if pixels.shape[:2] != photo.shape[:2]:
        sizes = [f"{image.shape[1]}×{image.shape[0]}" for image in (photo, pixels)]
        raise FileError(name, f"is {sizes[0]} but its mask {path.name} is {sizes[1]}; give them one size")
    transparent = pixels.shape[2] == 4 and pixels[..., 3].min() < 255
    mask = pixels[..., 3] if transparent else pixels[..., :3].max(axis=2)
    # Masks come as 0/255, 0/1 or a palette colour, and mostly with a hard edge.
    scaled = cv2.convertScaleAbs(mask, alpha=255 / max(int(mask.max()), 1))
    return cv2.GaussianBlur(scaled, (0, 0), 0.6)


def _key_green(image: Image) -> Mask | None:
    """The alpha (0–255) of the largest thing before a green screen, or None where there is no such screen.

    Greenness is measured against brightness, so a shadow on the screen is still screen.
    """
    red, green, blue = cv2.split(cv2.GaussianBlur(image, (3, 3), 0).astype(np.float32))
    greenness = (green - np.maximum(red, blue)) / (green + 12)
    rim = np.concatenate([greenness[0], greenness[-1], greenness[:, 0], greenness[:, -1]])
    if np.mean(rim > _MIN_GREEN) < 0.4:
        return None
    screen = min(float(np.median(rim[rim > _MIN_GREEN])), 0.4)
    alpha = np.clip((0.45 * screen - greenness) / (0.45 * screen + 0.03), 0, 1)
    solid = cv2.morphologyEx((alpha > 0.5).view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8))
    count, parts, stats, _ = cv2.connectedComponentsWithStats(solid)
    if count < 2 or stats[1:, cv2.CC_STAT_AREA].max() < 0.005 * solid.size:
        return np.zeros(solid.shape, np.uint8)
    hand = (parts == 1 + stats[1:, cv2.CC_STAT_AREA].argmax()).view(np.uint8)
    # Inside, skin is opaque however much green it reflects. The outermost pixel is half screen, so it is dropped.
    alpha = np.maximum(alpha * hand, cv2.erode(hand, np.ones((5, 5), np.uint8)))
    soft = cv2.GaussianBlur(cv2.erode(alpha, cv2.getStructuringElement(cv2.MORPH_CROSS, (3, 3))), (0, 0), 0.6)
    return np.rint(255 * soft).astype(np.uint8)


def _remove_spill(image: Image) -> Image:
    """Cap green at a level that skin of any tone stays under: three quarters of the way from blue up to red."""
    red, green, blue = cv2.split(image)
    return cv2.merge([red, cv2.min(green, cv2.max(cv2.addWeighted(red, 0.75, blue, 0.25, 0), blue)), blue])


def _has_spill(rgba: Image) -> bool:
    """Whether a cut-out's edge is greener than skin can be, while its inside is not: a green glove is no spill."""
    solid = (rgba[..., 3] > 128).view(np.uint8)
    inside = cv2.erode(solid, np.ones((5, 5), np.uint8))
    red, green, blue, _ = cv2.split(rgba)
    greenish = (green > cv2.max(red, blue)).view(np.uint8)
    return bool(cv2.mean(greenish, solid - inside)[0] > 0.03 and cv2.mean(greenish, inside)[0] < 0.25)


def _farthest_point_sample(descriptors: Features, count: int) -> list[int]:
    """Farthest-point sampling, from the most typical row. A row equal to a chosen one is never chosen."""
    nearest = np.full(len(descriptors), np.inf, np.float32)
    chosen = [int(_distances(descriptors, descriptors.mean(axis=0).astype(np.uint8)).argmin())]
    while len(chosen) < count:
        np.minimum(nearest, _distances(descriptors, descriptors[chosen[-1]]), out=nearest)
        if nearest.max() == 0:
            break
        chosen.append(int(nearest.argmax()))
    return chosen


def _distances(rows: Features, row: Array) -> Array:
    """Squared. In pieces, so that no large array is made."""
    pieces = np.array_split(rows, len(rows) // 2048 + 1)
    differences = (cv2.absdiff(piece, np.tile(row, (len(piece), 1))).astype(np.float32) for piece in pieces)
    return np.concatenate([np.einsum("ij,ij->i", difference, difference) for difference in differences])


def _describe(root: Path, hand: HandFile) -> bytes | Problem:
    try:
        rgba = _cut_out(root, hand)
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


def _stored(rgba: Image) -> Image:
    """Shrunk while premultiplied, so that hidden colour cannot bleed into the edge; and never wholly opaque."""
    if max(rgba.shape[:2]) > _STORED_PX:
        rgba = cv2.cvtColor(shrink(cv2.cvtColor(rgba, cv2.COLOR_RGBA2mRGBA), _STORED_PX), cv2.COLOR_mRGBA2RGBA)
    return cv2.copyMakeBorder(rgba * (rgba[..., 3:] > 0), 1, 1, 1, 1, cv2.BORDER_CONSTANT, value=0)
