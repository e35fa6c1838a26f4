"""Names each crop's difficulty from its blur."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from retailkit._core.parallel import Workers, choose_workers
from retailkit._core.types import Pixels, Progress, StrPath
from retailkit.data.dataset import dataset_notes, open_input
from retailkit.data.decisions import THRESHOLDS, Decisions
from retailkit.data.results import Result, cached_result
from retailkit.data.sample import DIFFICULTIES, Decision, Difficulty, Sample
from retailkit.errors import RetailkitError
from retailkit.measure.blur import REFERENCE_PX
from retailkit.measure.measurements import Measurements, measure_images
from retailkit.project.inputs import dataset_paths

_MIN_IN_GROUP, _MIN_AT_REST, _AT_REST_PX_S = 12, 6, 30
_SPEED_WEIGHT = 0.35
_MIN_DECISIONS = 10


@dataclass(frozen=True, slots=True)
class Grade:
    """One image's blur and difficulty.

    `blur_px` is in the image's own pixels, and `blur_348` as if its longer side were 348. `label` and `difficulty`
    follow any review. `reviewed` says that a person gave the difficulty, and `estimated` is what the blur alone
    gives.
    """

    file: str
    label: str | None
    blur_px: float
    blur_348: float
    difficulty: Difficulty
    reviewed: bool
    rejected: bool
    estimated: Difficulty = "easy"


@dataclass(frozen=True)
class GradeResult(Result):
    """`counts` leave rejected images out."""

    images: tuple[Grade, ...]
    counts: dict[str, int]
    thresholds: tuple[float, float]


def grade_dataset(
    folder: StrPath,
    *,
    thirds: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> GradeResult:
    """Estimate each image's blur, and call it easy, medium or hard.

    Args:
        folder: A dataset.
        thirds: Whether to make a third of each product's images easy, medium and hard, however sharp they are.
        workers: The number of processes. The default is one for each core.
        scheduler: The address of a Dask cluster to work on instead.
        progress: Receives the number of items done, and their total.

    Returns:
        A grade for every image that can be read, rejected ones included.

    Raises:
        RetailkitError: The folder holds no images.
    """
    job = partial(_grade_dataset, folder, thirds, choose_workers(workers, scheduler, folder), progress)
    return cached_result(job, folder, GradeResult, thirds, dataset_paths(folder))


def _grade_dataset(folder: StrPath, thirds: bool, workers: Workers, progress: Progress | None) -> GradeResult:
    dataset = open_input(folder, reviewed=False)
    decisions = dataset.decisions
    measured = measure_images(dataset, workers=workers, progress=progress)
    grades = grade(measured, decisions, thirds)
    counted = Counter(item.difficulty for item in grades if not item.rejected)
    counts: dict[str, int] = {name: counted[name] for name in DIFFICULTIES}
    remarks = (*notes(grades), *dataset_notes(dataset))
    return GradeResult(tuple(grades), counts, decisions.thresholds(), notes=remarks, problems=tuple(measured.problems))


def grade(measured: Measurements, decisions: Decisions, thirds: bool = False) -> list[Grade]:
    blurs, decided = _with_context(measured), list(map(decisions.of, measured.samples))
    labels = [decision.label or sample.label for sample, decision in zip(measured.samples, decided, strict=True)]
    levels = np.searchsorted(decisions.thresholds(), blurs, side="right")
    for members in _groups(labels) if thirds else ():
        levels[members[np.argsort(blurs[members], kind="stable")]] = np.arange(len(members)) * 3 // len(members)
    rows = zip(measured.samples, decided, blurs.tolist(), measured.sides_px.tolist(), levels.tolist(), strict=True)
    return [
        graded(sample, decision, round(blur * side_px / REFERENCE_PX, 1), blur, DIFFICULTIES[level])
        for sample, decision, blur, side_px, level in rows
    ]


def graded(sample: Sample, decision: Decision, blur_px: float, blur_348: float, estimated: Difficulty) -> Grade:
    label, difficulty, reviewed = decision.label or sample.label, decision.difficulty or estimated, decision.difficulty
    return Grade(sample.file, label, blur_px, blur_348, difficulty, bool(reviewed), decision.rejected, estimated)


def notes(grades: Sequence[Grade]) -> tuple[str, ...]:
    present = {item.difficulty for item in grades if not item.rejected}
    if "hard" in present or not present:
        return ()
    absent = "hard" if "medium" in present else "medium or hard"
    return (
        f"no image is {absent}: the footage is too sharp. Shake the product faster or in less light, or use `thirds`",
    )


def recalibrated(grades: Iterable[Grade]) -> tuple[float, float]:
    """The thresholds that agree with most reviewed difficulties; of those, the nearest to the default."""
    reviewed = [item for item in grades if item.reviewed and not item.rejected]
    if len(reviewed) < _MIN_DECISIONS:
        raise RetailkitError(
            f"recalibrating needs {_MIN_DECISIONS} reviewed difficulties, and there are {len(reviewed)}"
        )
    blurs, levels = np.array([(item.blur_348, DIFFICULTIES.index(item.difficulty)) for item in reviewed]).T
    best: list[float] = []
    for level, default in enumerate(THRESHOLDS, 1):
        tried = np.arange(best[-1] + 0.25 if best else 0.25, 100 + level, 0.25)
        too_high = np.searchsorted(np.sort(blurs[levels >= level]), tried)
        too_low = (levels < level).sum() - np.searchsorted(np.sort(blurs[levels < level]), tried)
        best.append(float(tried[np.lexsort((np.abs(tried - default), too_high + too_low))[0]]))
    return best[0], best[1]


def _with_context(measured: Measurements) -> Pixels:
    """Each image's own estimate, improved by what the others show."""
    blurs, samples = measured.blurs.astype(float), measured.samples
    stated = (sample.fields.get("speed") for sample in samples)
    speeds = np.array([speed if isinstance(speed, int | float) else np.nan for speed in stated], float)
    speeds *= REFERENCE_PX / measured.sides_px
    for members in _groups(sample.label for sample in samples):
        blurs[members] = np.sqrt(np.maximum(blurs[members] ** 2 - _softness(blurs[members], speeds[members]) ** 2, 0))
    # Within one camera's take, blur is speed times an exposure, which can be fitted where the two agree.
    for members in _groups(f"{sample.fields.get('take')} {sample.fields.get('camera')}" for sample in samples):
        own, speed = blurs[members], speeds[members]
        moving = (speed > 0) & (own > 0)
        if (
            moving.sum() >= _MIN_IN_GROUP
            and own[moving].std() * speed[moving].std() > 0
            and np.corrcoef(own[moving], speed[moving])[0, 1] > 0.6
        ):
            expected = speed * np.median(own[moving] / speed[moving])
            # A rotation blurs without moving the box, and a box can jump, so speed only refines an estimate near it.
            agree = moving & (expected < 2 * own) & (own < 2 * expected)
            blurs[members] = np.where(
                np.isnan(own), expected, np.where(agree, own + _SPEED_WEIGHT * (expected - own), own)
            )
    return np.nan_to_num(blurs).round(2)


def _softness(blurs: Pixels, speeds: Pixels) -> float:
    """What a product reads when it is sharp, from its soft print or the focus. Its crops at rest show that. Without
    those its sharpest ones do, unless they are blurred themselves."""
    seen = ~np.isnan(blurs)
    if len(at_rest := blurs[seen & (speeds < _AT_REST_PX_S)]) >= _MIN_AT_REST:
        return min(float(np.percentile(at_rest, 25)), THRESHOLDS[1])
    sharpest = float(np.percentile(blurs[seen], 10)) if seen.sum() >= _MIN_IN_GROUP else 0
    return sharpest if sharpest < THRESHOLDS[0] else 0


def _groups(keys: Iterable[Hashable]) -> list[Pixels]:
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return [np.array(indices) for indices in members.values()]
