"""Labels a folder of images."""

from dataclasses import dataclass, replace
from pathlib import Path

from retailkit._core.types import Progress, StrPath
from retailkit.data.dataset import Dataset, open_input
from retailkit.data.lists import LIST_SUFFIXES
from retailkit.data.manifest import MANIFEST, read_lines
from retailkit.data.results import Result
from retailkit.data.sample import Sample
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.predict.classifier import Classifier, Scores
from retailkit.video.votes import Vote, pooled, voters


@dataclass(frozen=True)
class PredictedImage:
    """`votes` counts the crops that decided it, itself included."""

    file: str
    label: str | None
    confidence: float
    votes: int
    barcode: str | None = None
    category: str | None = None


@dataclass(frozen=True)
class PredictResult(Result):
    """`calibrated` says whether the confidences of the `images` have been calibrated."""

    images: tuple[PredictedImage, ...]
    calibrated: bool


def predict_images(
    classifier: Classifier,
    images: StrPath,
    *,
    min_confidence: float | None = None,
    vote: Vote | None = None,
    progress: Progress | None = None,
) -> PredictResult:
    """Predict the product in each image. Folder names and review decisions play no part.

    Args:
        classifier: From `open_model` or `retailkit.adapt.open_run`.
        images: A folder, a list or one image.
        min_confidence: Below this confidence an image gets no label; 0 forces an answer.
        vote: Give one answer to each "track", or to the tracks that the "cameras" saw at one time.
        progress: Receives the number of items done, and their total.

    Returns:
        A label and a confidence for each image. One that shows none of the model's products gets no label.

    Raises:
        RetailkitError: No image can be read, or there are no tracks to vote over.
    """
    path = Path(images)
    if vote not in (None, "track", "cameras"):
        raise RetailkitError(f'the vote is over a "track" or across "cameras", not {vote!r}')
    single = path.is_file() and path.suffix.lower() not in LIST_SUFFIXES
    dataset = Dataset(path.parent, (Sample(path.name),), ()) if single else open_input(path, reviewed=False)
    dataset = _with_parents_manifest(dataset) if vote else dataset
    if vote and not voters(dataset.samples, "track"):
        raise FileError(path, "has no tracks to vote over; they come from the manifest that `retailkit capture` writes")
    problems: list[Problem] = []
    samples, parts = [], []
    for batch, views in classifier.views(dataset, problems, progress):
        samples += batch
        parts.append(classifier.score(views))
    groups = voters(samples, vote) if vote else []
    votes = {number: len(group) for group in groups for number in group}
    answers = classifier.predictions(pooled(Scores.joined(parts), groups), min_confidence)
    predicted = (
        PredictedImage(
            sample.file, answer.label, answer.confidence, votes.get(number, 1), answer.barcode, answer.category
        )
        for number, (sample, answer) in enumerate(zip(samples, answers, strict=True))
    )
    return PredictResult(tuple(predicted), classifier.card.temperature is not None, problems=tuple(problems))


def _with_parents_manifest(dataset: Dataset) -> Dataset:
    """The tracks of one product's folder are listed in the dataset above it."""
    folder = dataset.root.resolve()
    if (folder / MANIFEST).is_file() or not (folder.parent / MANIFEST).is_file():
        return dataset
    listed = {sample.file: sample.fields for sample, _ in read_lines(folder.parent / MANIFEST)}
    samples = (replace(sample, fields=listed.get(f"{folder.name}/{sample.file}", {})) for sample in dataset)
    return replace(dataset, samples=tuple(samples))
