"""Finds hands in a folder, whichever of the four ways they were stored in, and cuts them out."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels
from retailkit.data.folders import scan
from retailkit.errors import FileError
from retailkit.imaging.images import decode_with_alpha, shrink
from retailkit.synth.hand_bank import crop_to_opaque, with_full_range_alpha

_KEY_PX = 1024
_MASK_NAME = re.compile(r"[._ -](mask|seg|alpha|matte)$", re.IGNORECASE)
_MASK_FOLDERS = frozenset({"mask", "masks", "mattes", "segmentations"})
_NOT_HANDS = frozenset({"background", "backgrounds", "eval"})
_PHOTO_FOLDERS = frozenset({"image", "images", "img", "imgs", "photos", "rgb"})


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


def cut_out(root: Path, hand: HandFile) -> Pixels:
    """RGBA with straight alpha, cropped to its opaque pixels, with green spill removed."""
    path = root / hand.file
    pixels = decode_with_alpha(read_bytes(path), path)
    green = hand.ego2hands
    if hand.mask is not None:
        pixels = np.dstack([pixels[..., :3], _read_mask(root / hand.mask, pixels, path)])
    elif pixels.shape[2] != 4 or with_full_range_alpha(pixels)[..., 3].min() == 255:
        photo = shrink(np.ascontiguousarray(pixels[..., :3]), _KEY_PX)
        alpha = key_green(photo)
        if alpha is None:
            raise FileError(path, f"has no transparency, no green screen and no mask; add {path.stem}_mask.png")
        pixels, green = np.dstack([photo, alpha]), True
    rgba = np.ascontiguousarray(crop_to_opaque(pixels, path))
    if green or has_spill(rgba):
        rgba[..., :3] = remove_spill(np.ascontiguousarray(rgba[..., :3]))
    return rgba


def _read_mask(path: Path, photo: Pixels, name: Path) -> Pixels:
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


_MIN_GREEN = 0.08


def key_green(image: Pixels) -> Pixels | None:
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


def remove_spill(image: Pixels) -> Pixels:
    """Cap green at a level that skin of any tone stays under: three quarters of the way from blue up to red."""
    red, green, blue = cv2.split(image)
    return cv2.merge([red, cv2.min(green, cv2.max(cv2.addWeighted(red, 0.75, blue, 0.25, 0), blue)), blue])


def has_spill(rgba: Pixels) -> bool:
    """Whether a cut-out's edge is greener than skin can be, while its inside is not: a green glove is no spill."""
    solid = (rgba[..., 3] > 128).view(np.uint8)
    inside = cv2.erode(solid, np.ones((5, 5), np.uint8))
    red, green, blue, _ = cv2.split(rgba)
    greenish = (green > cv2.max(red, blue)).view(np.uint8)
    return bool(cv2.mean(greenish, solid - inside)[0] > 0.03 and cv2.mean(greenish, inside)[0] < 0.25)
