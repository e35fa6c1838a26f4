"""Source photos from a video of a slow walk round one product."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Image, Progress, StrPath
from retailkit._core.writing import write_new
from retailkit.capture.cropping import RecentThumbnails, Thumbnail
from retailkit.capture.takes import product_label
from retailkit.data.results import DatasetResult
from retailkit.detect.detector import Detector, as_detector
from retailkit.detect.finder import face_detector
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.images import encode_image, shrink
from retailkit.imaging.sheets import save_dataset_sheet
from retailkit.labels.boxes import Box, pixel_box, placed
from retailkit.video.frames import Window
from retailkit.video.key_frames import FaceHider, find_key_frames
from retailkit.video.linking import central_passes
from retailkit.video.sources import Camera, Source, find_sources, fingerprint, play

_MEASURED_PX = 384  # the longer side at which a crop's sharpness is measured
_NEAR_FRAMES = 45  # on each side, with which it is compared
_SHARP_FRACTION = 0.75  # of their sharpness, which it must reach
_EDGE = 0.002  # of the frame; a box that is closer to the edge is cut by it


@dataclass(frozen=True)
class SourcePhotosResult(DatasetResult):
    """`files` are relative to the `folder`. `blurred` counts the frames that were too blurred to be used."""

    product: str
    files: tuple[str, ...]
    blurred: int
    sheet: Path | None
    warnings: tuple[str, ...]


class _Candidate(NamedTuple):
    frame: int
    window: Window
    sharpness: float
    thumbnail: Thumbnail


def capture_source_photos(
    video: Camera,
    product: str,
    out: StrPath,
    *,
    count: int = 150,
    detector: Detector | StrPath = "open",
    prompts: Sequence[str] = (),
    margin: float = 0.03,
    obscure_faces: bool | StrPath = False,
    progress: Progress | None = None,
) -> SourcePhotosResult:
    """Save sharp, varied crops of the product that a video keeps in its middle. Files that are there stay as they are.

    Args:
        video: A video, or a folder of its frames.
        product: The product's name.
        out: The folder of source photos. They go to `<out>/<product>/`.
        count: The most photos to save.
        detector: The open-vocabulary detector, or what `open_detector` takes to open it.
        prompts: What it looks for. The default covers ordinary goods.
        margin: The fraction of a box's size that is added on each side.
        obscure_faces: As for `Rig`.
        progress: Receives the number of frames done, and their total.

    Returns:
        The photos. There are fewer than `count` where the video has no more sharp views that differ.

    Raises:
        RetailkitError: The video cannot be read, or shows no whole product.
    """
    source, *others = find_sources([video])
    root = Path(out)
    label = product_label(product, [path.name for path in root.glob("*/")])
    if source.live or others:
        raise RetailkitError(f"{source} is not one video; film the product first, and give the file")
    if count < 1 or not 0 <= margin <= 1:
        raise RetailkitError("the count must be above 0, and the margin from 0 to 1")
    opened = as_detector(detector, None, prompts)
    if not isinstance(opened, OpenDetector):
        raise RetailkitError("source photos need the open-vocabulary detector; give `detector='open'`")
    damage: list[str] = []
    keys = find_key_frames(play(source, damage.append, progress), opened.look)
    boxes = {index: each.boxes[index] for each in central_passes(keys) for index in each.sure}
    candidates = list(_candidates(source, boxes, margin))
    if not candidates:
        raise FileError(source.shown, "shows no whole product; keep it in the middle, or say what it is with `prompts`")
    sharp = _sharp(candidates)
    windows = {candidate.frame: candidate.window for candidate in _varied(sharp, count)}

    faces = face_detector(obscure_faces, opened)
    if faces and faces is not opened:
        keys = find_key_frames(play(source, progress=progress), faces.look)
    hider = FaceHider(keys if faces else ())
    name = f"{label}/f{fingerprint(source)[:11]}_walk"
    files = {index: f"{name}_{index:06}.jpg" for index in windows}
    (root / label).mkdir(parents=True, exist_ok=True)
    for frame in play(source):
        if frame.index in windows:
            write_new(root / files[frame.index], encode_image(hider.without_faces(frame).pixels(windows[frame.index])))
    too_few = f"{source.shown}: it has only {len(files)} sharp views that differ; walk further, and slowly"
    return SourcePhotosResult(
        root,
        label,
        tuple(files.values()),
        blurred=len(candidates) - len(sharp),
        sheet=save_dataset_sheet(root, list(files.values())),
        warnings=(too_few,) if len(files) < count / 2 else (),
        problems=tuple(Problem(source.shown, cause) for cause in damage),
    )


def _candidates(source: Source, boxes: dict[int, Box], margin: float) -> Iterator[_Candidate]:
    """The frames that show the whole product. `boxes` are by the frame's index, as fractions of it."""
    for frame in play(source):
        box = boxes.get(frame.index)
        if box and min(box.corners) > _EDGE and max(box.corners) < 1 - _EDGE:
            window = pixel_box(placed(box, frame.size_wh).corners, frame.size_wh, margin)
            crop = shrink(frame.pixels(window), _MEASURED_PX)
            thumbnail = Thumbnail.of(crop, (0, 0, crop.shape[1], crop.shape[0]))._replace(sharpness=0)
            yield _Candidate(frame.index, window, _sharpness(crop), thumbnail)


def _sharpness(crop: Image) -> float:
    """Fine detail over coarse detail, in the direction that has less: shake blurs along one direction only."""
    grey = cv2.GaussianBlur(cv2.cvtColor(crop, cv2.COLOR_RGB2GRAY).astype(np.float32), (0, 0), 0.7)
    soft = cv2.GaussianBlur(grey, (0, 0), 3)
    return min(float(np.diff(grey, axis=axis).std() / (np.diff(soft, axis=axis).std() + 0.1)) for axis in (0, 1))


def _sharp(candidates: Sequence[_Candidate]) -> list[_Candidate]:
    """Each is held against its neighbours, since one side of a pack has more fine print than another."""
    values = np.array([candidate.sharpness for candidate in candidates])
    best = [np.percentile(values[max(at - _NEAR_FRAMES, 0) : at + _NEAR_FRAMES], 85) for at in range(len(values))]
    return list(itertools.compress(candidates, values >= _SHARP_FRACTION * np.array(best)))


def _varied(candidates: Sequence[_Candidate], count: int) -> list[_Candidate]:
    """The sharpest of each of `count` stretches over which the look changes equally, less any that repeat another."""
    changes = [new.thumbnail.difference(old.thumbnail) for old, new in itertools.pairwise(candidates)]
    along = np.cumsum([0, *changes])
    stretches = (along / (along[-1] + 1e-6) * count).astype(int).clip(0, count - 1)
    groups = itertools.groupby(zip(stretches, candidates, strict=True), key=lambda pair: pair[0])
    sharpest = [max((each for _, each in group), key=lambda each: each.sharpness) for _, group in groups]
    recent = RecentThumbnails()
    return [candidate for candidate in sharpest if recent.add_if_new(candidate.thumbnail)]
