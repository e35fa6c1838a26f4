"""Makes a synthetic image again from its manifest line."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from retailkit._core.files import read_bytes
from retailkit._core.hashing import content_hash
from retailkit._core.opencv import cv2
from retailkit._core.paths import stays_inside
from retailkit._core.types import Array, Image
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.data.opening import open_input
from retailkit.data.sample import Sample
from retailkit.errors import FileError, RetailkitError
from retailkit.imaging.images import decode_packshot, decode_with_alpha, rgb_profiles_ignored, shrink
from retailkit.synth.hand_bank import HandBank, as_bank
from retailkit.synth.layers import alpha_over
from retailkit.synth.old_cut_outs import RULES_OF_0_3, convex_cut_out
from retailkit.synth.picture import Assets, Picture, instance_of
from retailkit.synth.recipe import Recipe, built_in_steps
from retailkit.synth.scenes.backgrounds import as_backgrounds, photo_window
from retailkit.synth.scenes.packs import CUT_OUT_VERSION, Packshots
from retailkit.synth.scenes.pose import pack_axes, warp_similar
from retailkit.synth.steps import Params
from retailkit.synth.steps.blur import motion_blur
from retailkit.synth.steps.custom import CustomStep, StepLoader, render_custom
from retailkit.synth.steps.framing import pad

_MIN_WRIST = 0.15  # of a cut-out's edge: with less, release 0.2.0 drew no arm


def replay(
    dataset: DatasetLike,
    line: Sample | str | bytes,
    *,
    source: DatasetLike | None = None,
    hands: DatasetLike | HandBank | None = None,
    backgrounds: DatasetLike | None = None,
    steps: Sequence[object] = (),
    allow_imports: Sequence[str] = (),
) -> Image:
    """Make a synthetic image again from its manifest line. Its own file is not read.

    Args:
        dataset: One level, or a `Dataset` of several.
        line: A line of its manifest, or that line's `Sample`.
        source: The photos, if they have moved.
        hands: The hands, if they have moved.
        backgrounds: The backgrounds, if they have moved.
        steps: The steps of your own that made it, if they are at hand.
        allow_imports: The modules from which any others may be imported.

    Returns:
        The pixels as they were before encoding. Another OpenCV version may round a hand differently.

    Raises:
        RetailkitError: The line is no synthetic image's, or an input has changed since.
    """
    try:
        sample = line if isinstance(line, Sample) else Sample.from_line(line)
    except ValueError as error:
        raise FileError(_root(dataset) / MANIFEST, f"the line given is not an image's ({error})") from error
    level = _level_of(sample, _root(dataset))
    header = read_header(level / MANIFEST)
    if "params" not in sample.fields or not sample.origin or not stays_inside(sample.origin):
        raise FileError(sample.file, "is not a synthetic image: its line lacks `params`, or an `origin` in the source")
    source = level / header["source"] if source is None else source
    path = _root(source) / sample.origin
    data = read_bytes(path)
    if content_hash(data) != sample.origin_hash:
        raise FileError(path, f"has changed since {sample.file} was made from it")
    if hands is None and header.get("hands"):
        hands = level / header["hands"]
    if backgrounds is None and header.get("backgrounds"):
        backgrounds = level / header["backgrounds"]

    if sample.fields.get("cut_outs", CUT_OUT_VERSION) != CUT_OUT_VERSION:
        raise FileError(sample.file, "was made with the cut-outs of a later release; upgrade retailkit")
    params = sample.fields["params"]
    scene = params.get("scene") or {}
    shows_others = sample.is_whole_frame or scene.get("clutter") or len(scene.get("products", ())) > 1
    with rgb_profiles_ignored("visible" not in sample.fields):  # a line from before 0.3
        others = open_input(source, reviewed=False, required=False) if shows_others else None
        catalogue = Packshots(others) if "cut_outs" in sample.fields else Packshots(others, RULES_OF_0_3)
        assets = Assets(as_bank(hands), as_backgrounds(backgrounds), catalogue)
        if scene and "products" not in scene:
            picture = Picture(decode_with_alpha(data, path), assets)
            params = _render_scene_of_0_2(picture, params)
        else:
            picture = Picture(decode_packshot(data, path), assets, sample.origin_hash)
        return _render(picture, params, StepLoader(steps, allow_imports))


def _root(dataset: DatasetLike) -> Path:
    return dataset.root if isinstance(dataset, Dataset) else Path(dataset)


def _level_of(sample: Sample, root: Path) -> Path:
    """In a folder of several levels, a sample's path begins with its own."""
    for folder in root, root / sample.file.partition("/")[0]:
        if (folder / MANIFEST).is_file():
            return folder
    raise FileError(root / MANIFEST, "no such file; give one level's folder, such as out/M")


def _render(picture: Picture, params: Params, loader: StepLoader) -> Image:
    for key, step in built_in_steps(Recipe(name="replay")).items():
        if params.get(key) is not None:
            step.render(picture, params[key])
    for line in params.get("steps", ()):
        render_custom(loader[CustomStep(use=line["use"], settings=line["settings"])], picture, line["params"])
    return pad(picture.image, **params["padding"]) if params["padding"] else picture.image


def _render_scene_of_0_2(picture: Picture, params: Params) -> Params:
    """Render a scene as release 0.2.0 did, pixel for pixel, and return the parameters of the steps that follow."""
    scene, blur = params["scene"], params["blur"]
    bank, backgrounds, _ = picture.assets
    if backgrounds is None:
        raise RetailkitError("this image is a scene; give the backgrounds that it was made with")
    pack = convex_cut_out(picture.source)
    if pack is None:
        raise FileError("image", "has neither a plain background nor transparency, so it cannot be cut out")
    size_px = scene["size_px"]
    layer, corners = _posed_as_in_0_2(pack, scene)
    picture.products = [replace(instance_of(layer[..., 3], (size_px, size_px)), mask=None)]
    if scene["grip"]:
        layer = _gripped_as_in_0_2(layer, corners, scene["grip"], bank)
    if scene["still_background"]:
        layer, blur = motion_blur(layer, **blur), None
    photo = photo_window(backgrounds.read(scene["background"]), scene["window"], size_px)
    picture.image = cv2.cvtColor(alpha_over(cv2.cvtColor(photo, cv2.COLOR_RGB2RGBA), layer), cv2.COLOR_RGBA2RGB)
    return params | {"scene": None, "blur": blur}


def _posed_as_in_0_2(pack: Image, scene: Params) -> tuple[Image, Array]:
    """As `posed`, for a flat pack. Its `shift` is a fraction of the room that it leaves free."""
    size = scene["size_px"]
    pack = shrink(cv2.cvtColor(pack, cv2.COLOR_RGBA2mRGBA), max(2, round(1.2 * scene["span"] * size)))
    height, width = pack.shape[:2]
    gains = cv2.resize(np.array(scene["light"], np.float32).reshape(2, 2), (width, height))[..., None]
    pack = np.dstack([np.minimum(pack[..., :3] * gains, pack[..., 3:]).astype(np.uint8), pack[..., 3]])
    flat = np.array([0, width, width + 1j * height, 1j * height])
    shifts = np.reshape(scene["corner_shifts"], (4, 2)) @ [width, 1j * height]
    turned = (flat - flat.mean() + shifts) * np.exp(-1j * np.radians(scene["turn_deg"]))
    corners = turned * scene["span"] * size / max(width, height)
    room = np.maximum(size - np.array([np.ptp(corners.real), np.ptp(corners.imag)]), 0)
    corners += size * (0.5 + 0.5j) + (scene["shift"] * room) @ [1, 1j]
    here, there = (np.stack([places.real, places.imag], 1).astype(np.float32) - 0.5 for places in (flat, corners))
    return cv2.warpPerspective(pack, cv2.getPerspectiveTransform(here, there), (size, size)), corners


def _gripped_as_in_0_2(pack: Image, corners: Array, grip: Params, bank: HandBank) -> Image:
    """As `gripped`, with a hand that has no forearm."""
    way = np.exp(1j * np.radians(grip["angle_deg"]))
    across, down, to_edge = pack_axes(corners, way)
    outward = way * across / abs(across)
    length_px = grip["length"] * max(abs(across), abs(down)) / 2
    hand = shrink(_wrist_at_left(bank.sprite(grip["hand"]).pixels), max(8, round(length_px)))
    # A clear rim on three sides: the border is replicated, which draws the wrist out into an arm.
    hand = cv2.copyMakeBorder(hand[:: -1 if grip["flip"] else 1], 1, 1, 0, 1, cv2.BORDER_CONSTANT, value=(0,) * 4)
    step = -outward * length_px / max(hand.shape[:2])
    origin = corners.mean() + outward * to_edge * (1 - grip["reach"]) - step * (hand.shape[1] + 0.5j * hand.shape[0])
    front = (hand * np.clip((0.5 - np.arange(len(hand)) / len(hand)) * 20, 0, 1)[:, None, None]).astype(np.uint8)
    behind, in_front = (warp_similar(part, origin, step, len(pack), cv2.BORDER_REPLICATE) for part in (hand, front))
    return alpha_over(alpha_over(behind, pack), in_front)


def _wrist_at_left(sprite: Image) -> Image:
    """The wrist is where a cut-out ends in the longest straight edge. That edge is made the first column."""
    inset = min(3, min(sprite.shape[:2]) - 1)
    turned = [np.rot90(sprite, quarters)[:, inset:] for quarters in range(4)]
    hand = max(turned, key=lambda image: int(image[:, 0, 3].sum())).copy()
    if (hand[:, 0, 3] > 128).mean() < _MIN_WRIST:
        hand[:, 0] = 0
    return hand
