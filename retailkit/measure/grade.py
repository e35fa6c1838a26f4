"""Names each crop's difficulty from its blur."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from retailkit._core.parallel import choose_workers
from retailkit._core.types import Array, Indices, Progress
from retailkit.data.dataset import DatasetLike
from retailkit.data.decisions import THRESHOLDS, Decisions
from retailkit.data.opening import dataset_notes, open_input, path_of
from retailkit.data.results import Result, cached_result
from retailkit.data.sample import DIFFICULTIES, Decision, Difficulty, Sample
from retailkit.errors import RetailkitError
from retailkit.measure.blur import REFERENCE_PX
from retailkit.measure.measurements import Measurements, measure_images
from retailkit.project.inputs import dataset_paths

_MIN_IN_GROUP = 12  # crops of a product or a take; fewer say nothing about each other
_AT_REST_PX_S = 30  # a slower crop has no motion blur
_MIN_AT_REST = 6  # such crops, to show how soft a product's print is
_SPEED_WEIGHT = 0.35  # how far a crop's speed moves its estimate
_MIN_CORRELATION = 0.6  # of blur and speed in a take, for speed to count at all
_MIN_DECISIONS = 10  # reviewed difficulties, to fit the thresholds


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
    folder: DatasetLike,
    *,
    thirds: bool = False,
    workers: int | None = None,
    scheduler: str | None = None,
    progress: Progress | None = None,
) -> GradeResult:
    """Estimate each image's blur, and call it easy, medium or hard.

    Args:
        folder: A dataset, a filtered one, or a path.
        thirds: Whether to make a third of each product's images easy, medium and hard, however sharp they are.
        workers: The number of processes. The default is one for each core.
        scheduler: The address of a Dask cluster to work on instead.
        progress: Receives the number of items done, and their total.

    Returns:
        A grade for every image that can be read, rejected ones included.

    Raises:
        RetailkitError: The folder holds no images.
    """
    pool = choose_workers(workers, scheduler, path_of(folder))

    def job() -> GradeResult:
        dataset = open_input(folder, reviewed=False)
        measured = measure_images(dataset, workers=pool, progress=progress)
        grades = tuple(grade(measured, dataset.decisions, thirds))
        counted = Counter(item.difficulty for item in grades if not item.rejected)
        counts: dict[str, int] = {name: counted[name] for name in DIFFICULTIES}
        thresholds = dataset.decisions.thresholds()
        remarks = (*notes(grades), *dataset_notes(dataset))
        return GradeResult(grades, counts, thresholds, notes=remarks, problems=tuple(measured.problems))

    return cached_result(job, folder, GradeResult, thirds, dataset_paths(path_of(folder)))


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
    label, difficulty = decision.label or sample.label, decision.difficulty or estimated
    is_reviewed = bool(decision.difficulty)
    return Grade(sample.file, label, blur_px, blur_348, difficulty, is_reviewed, decision.rejected, estimated)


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


def _with_context(measured: Measurements) -> Array:
    """Each image's own estimate, improved by what the others show."""
    blurs, samples = measured.blurs.astype(float), measured.samples
    stated = (sample.fields.get("speed") for sample in samples)
    speeds = np.array([speed if isinstance(speed, int | float) else np.nan for speed in stated], float)
    speeds *= REFERENCE_PX / measured.sides_px
    for members in _groups(sample.label for sample in samples):
        blurs[members] = np.sqrt(np.maximum(blurs[members] ** 2 - _softness(blurs[members], speeds[members]) ** 2, 0))
    for members in _groups(f"{sample.fields.get('take')} {sample.fields.get('camera')}" for sample in samples):
        blurs[members] = _refined_by_speed(blurs[members], speeds[members])
    return np.nan_to_num(blurs).round(2)


def _refined_by_speed(blurs: Array, speeds: Array) -> Array:
    """Within one camera's take, blur is speed times an exposure, which can be fitted where the two agree."""
    moving = (speeds > 0) & (blurs > 0)
    if moving.sum() < _MIN_IN_GROUP or blurs[moving].std() * speeds[moving].std() == 0:
        return blurs
    if not np.corrcoef(blurs[moving], speeds[moving])[0, 1] > _MIN_CORRELATION:
        return blurs
    expected = speeds * np.median(blurs[moving] / speeds[moving])
    # A rotation blurs without moving the box, and a box can jump, so speed only refines an estimate near it.
    agree = moving & (expected < 2 * blurs) & (blurs < 2 * expected)
    return np.select([np.isnan(blurs), agree], [expected, blurs + _SPEED_WEIGHT * (expected - blurs)], blurs)


def _softness(blurs: Array, speeds: Array) -> float:
    """What a product reads when it is sharp, from its soft print or the focus. Its crops at rest show that. Without
    those its sharpest ones do, unless they are blurred themselves."""
    seen = ~np.isnan(blurs)
    at_rest = blurs[seen & (speeds < _AT_REST_PX_S)]
    if len(at_rest) >= _MIN_AT_REST:
        return min(float(np.percentile(at_rest, 25)), THRESHOLDS[1])
    sharpest = float(np.percentile(blurs[seen], 10)) if seen.sum() >= _MIN_IN_GROUP else 0
    return sharpest if sharpest < THRESHOLDS[0] else 0


def _groups(keys: Iterable[Hashable]) -> list[Indices]:
    members = defaultdict(list)
    for index, key in enumerate(keys):
        members[key].append(index)
    return [np.array(indices) for indices in members.values()]
