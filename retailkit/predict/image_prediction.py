"""Labels a folder of images."""

from dataclasses import dataclass, replace
from pathlib import Path

from retailkit._core.types import Progress
from retailkit.data.dataset import Dataset, DatasetLike
from retailkit.data.manifest import MANIFEST, read_lines
from retailkit.data.opening import as_one_image, open_input, path_of
from retailkit.data.results import Result
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.predict.classifier import Classifier, ClassifierOutput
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
    images: DatasetLike,
    *,
    min_confidence: float | None = None,
    vote: Vote | None = None,
    progress: Progress | None = None,
) -> PredictResult:
    """Predict the product in each image. Folder names and review decisions play no part.

    Args:
        classifier: From `open_model` or `retailkit.adapt.open_run`.
        images: A dataset, a filtered one, or the path of a folder, a list or one image.
        min_confidence: Below this confidence an image gets no label; 0 forces an answer.
        vote: Give one answer to each "track", or to the tracks that the "cameras" saw at one time.
        progress: Receives the number of items done, and their total.

    Returns:
        A label and a confidence for each image. One that shows none of the model's products gets no label.

    Raises:
        RetailkitError: No image can be read, or there are no tracks to vote over.
    """
    if vote not in (None, "track", "cameras"):
        raise RetailkitError(f'the vote is over a "track" or across "cameras", not {vote!r}')
    dataset = _open_images(images)
    dataset = _with_parents_manifest(dataset) if vote else dataset
    if vote and not voters(dataset.samples, "track"):
        cause = "has no tracks to vote over; they come from the manifest that `retailkit capture` writes"
        raise FileError(path_of(images), cause)
    problems: list[Problem] = []
    samples, parts = [], []
    for batch, views in classifier.views(dataset, problems, progress):
        samples += batch
        parts.append(classifier.score(views))
    groups = voters(samples, vote) if vote else []
    votes = {number: len(group) for group in groups for number in group}
    answers = classifier.predictions(pooled(ClassifierOutput.joined(parts), groups), min_confidence)
    predicted = (
        PredictedImage(sample.file, votes=votes.get(number, 1), **vars(answer))
        for number, (sample, answer) in enumerate(zip(samples, answers, strict=True))
    )
    return PredictResult(tuple(predicted), classifier.card.temperature is not None, problems=tuple(problems))


def _open_images(images: DatasetLike) -> Dataset:
    if isinstance(images, Dataset):
        files = {sample.file for sample in images}  # the rejected ones count only if they were given
        return open_input(images, reviewed=False).filter(lambda sample: sample.file in files)
    given = as_one_image(Path(images))
    return given if isinstance(given, Dataset) else open_input(given, reviewed=False)


def _with_parents_manifest(dataset: Dataset) -> Dataset:
    """The tracks of one product's folder are listed in the dataset above it."""
    folder = dataset.root.resolve()
    if (folder / MANIFEST).is_file() or not (folder.parent / MANIFEST).is_file():
        return dataset
    listed = {sample.file: sample.fields for sample, _ in read_lines(folder.parent / MANIFEST)}
    samples = (replace(sample, fields=listed.get(f"{folder.name}/{sample.file}", {})) for sample in dataset)
    return replace(dataset, samples=tuple(samples))
