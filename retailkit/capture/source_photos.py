"""Source photos from a video of a slow walk round one product."""

import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from retailkit._core.opencv import cv2
from retailkit._core.types import Pixels, Progress, StrPath
from retailkit._core.writing import write_new
from retailkit.capture.takes import product_label
from retailkit.capture.thinning import KeptLooks, look_of
from retailkit.data.results import Result
from retailkit.detect.choosing import face_detector
from retailkit.detect.detector import Detector, as_detector
from retailkit.detect.finders import place_as_box
from retailkit.detect.key_frames import LookAhead
from retailkit.detect.open_vocabulary import OpenDetector
from retailkit.detect.passes import Place, central_passes
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.images import encode_image, shrink
from retailkit.imaging.sheets import save_dataset_sheet
from retailkit.labels.boxes import pixel_box
from retailkit.video.frames import Window
from retailkit.video.sources import Camera, Source, find_sources, fingerprint, play, replay

_MEASURED_PX = 384
_SHARP_FRACTION, _NEAR_FRAMES = 0.75, 45


@dataclass(frozen=True)
class SourcePhotosResult(Result):
    """`files` are relative to the source folder. `blurred` counts the frames that were too blurred to be used."""

    product: str
    files: tuple[str, ...]
    blurred: int
    sheet: Path | None
    warnings: tuple[str, ...]


class _Candidate(NamedTuple):
    frame: int
    window: Window
    sharpness: float
    look: Pixels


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
    (source, *others), root, problems = find_sources([video]), Path(out), list[Problem]()
    label = product_label(product, [path.name for path in root.glob("*/")])
    if source.live or others:
        raise RetailkitError(f"{source} is not one video; film the product first, and give the file")
    if count < 1 or not 0 <= margin <= 1:
        raise RetailkitError("the count must be above 0, and the margin from 0 to 1")
    if not isinstance(opened := as_detector(detector, None, prompts), OpenDetector):
        raise RetailkitError("source photos need the open-vocabulary detector; give `detector='open'`")
    total = sum(1 for _ in play(source, lambda cause: problems.append(Problem(source.shown, cause))))
    ahead = LookAhead(replay(source, total, progress), opened)
    faces = face_detector(obscure_faces, opened)
    hiding = ahead if faces is opened else faces and LookAhead(replay(source, total, progress), faces)
    places = {ahead.indices[at]: place for each in central_passes(ahead.keys) for at, place in each.places.items()}
    if not (candidates := list(_candidates(source, places, margin))):
        raise FileError(source.shown, "shows no whole product; keep it in the middle, or say what it is with `prompts`")
    sharp = _sharp(candidates)
    chosen, files, name = {c.frame: c.window for c in _varied(sharp, count)}, [], fingerprint(source)[:11]
    (root / label).mkdir(parents=True, exist_ok=True)
    for frame in (frame for frame in replay(source) if frame.index in chosen):
        files.append(f"{label}/f{name}_walk_{frame.index:06}.jpg")
        shown = hiding.without_faces(frame) if hiding else frame
        write_new(root / files[-1], encode_image(shown.pixels(chosen[frame.index])))
    warnings = []
    if len(files) < count / 2:
        warnings.append(f"{source.shown}: it has only {len(files)} sharp views that differ; walk further, and slowly")
    sheet = save_dataset_sheet(root, files)
    return SourcePhotosResult(
        label, tuple(files), len(candidates) - len(sharp), sheet, tuple(warnings), problems=tuple(problems)
    )


def _candidates(source: Source, places: dict[int, Place], margin: float) -> Iterator[_Candidate]:
    """The frames in which the product's box is sure, and is not cut by the picture's edge."""
    for frame in replay(source):
        place = places.get(frame.index)
        if place and place.sure and place.corners.min() > 0.002 and place.corners.max() < 0.998:
            window = pixel_box(place_as_box(place, frame.size_wh).corners, frame.size_wh, margin)
            crop = shrink(frame.pixels(window), _MEASURED_PX)
            look = look_of(crop, (0, 0, crop.shape[1], crop.shape[0]), 1)[0]
            yield _Candidate(frame.index, window, _sharpness(crop), look)


def _sharpness(crop: Pixels) -> float:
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
    changes = [np.abs(new.look - old.look).mean() for old, new in itertools.pairwise(candidates)]
    along = np.cumsum([0, *changes])
    stretches = (along / (along[-1] + 1e-6) * count).astype(int).clip(0, count - 1)
    groups = itertools.groupby(zip(stretches, candidates, strict=True), key=lambda pair: pair[0])
    kept, sharpest = KeptLooks(), (max((c for _, c in group), key=lambda c: c.sharpness) for _, group in groups)
    return [candidate for candidate in sharpest if kept.add_if_new(candidate.look, 0)]
