"""The demo: a small project, made and processed from nothing."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import quote

import numpy as np

from retailkit._core.paths import relative_path
from retailkit._core.types import StrPath
from retailkit._core.writing import TEMPORARY_PREFIX, write_new
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.data.results import Result
from retailkit.data.writer import DatasetWriter
from retailkit.demo.cameras import capture_demo
from retailkit.demo.cleaning import clean_demo
from retailkit.demo.products import PRODUCTS, draw_front, photograph
from retailkit.demo.raw_material import TABLE, table_bytes, write_raw_material
from retailkit.errors import FileError, Problem, RetailkitError
from retailkit.imaging.images import encode_image
from retailkit.imaging.pages import embedded_image, render, save_page
from retailkit.predict import open_model, predict_images
from retailkit.project.products import HEADER
from retailkit.project.project import Project
from retailkit.publish import publish_dataset
from retailkit.split import split_dataset
from retailkit.synth import preview, synthesise_dataset

if TYPE_CHECKING:
    from retailkit.adapt import Evaluation

_PHOTOS, _SHEET_PX = 8, 1400
_RECIPES = "E", "M", "MP", "H", "scene"


@dataclass(frozen=True)
class DemoResult(Result):
    """`report` is the one page to open. It shows or links to the `pictures`, which are by what they show."""

    folder: Path
    pictures: dict[str, Path]
    report: Path | None = None


def run_demo(
    folder: StrPath = "retailkit-demo",
    *,
    train: bool = False,
    inputs_only: bool = False,
    say: Callable[[str], None] = lambda _: None,
) -> DemoResult:
    """Make a project of drawn products, and take it through every stage. The same call finishes an interrupted demo.

    Args:
        folder: A new or empty folder.
        train: Whether to go on to a classifier, where the `adapt` extra is installed.
        inputs_only: Whether to write only what the tutorial starts from: a product table, packshots and videos.
        say: Receives messages on how the job is going.

    Returns:
        The report, and the pictures in it.

    Raises:
        RetailkitError: The folder holds something else.
    """
    root = Path(folder)
    _require_free(root, inputs_only)
    if inputs_only:
        write_raw_material(root)
        return DemoResult(root, {}, problems=())
    say(f"Drawing {len(PRODUCTS)} products")
    _draw_source(root / "source")
    write_new(root / "products.csv", (HEADER + "".join(f"{name},\n" for name, *_ in PRODUCTS)).encode())
    project = Project.create(root)

    say("Synthesising the levels E, M, MP and H, and scenes")
    seed = project.settings.seed
    made = synthesise_dataset(root / "source", root / "synth", _RECIPES, seed=seed, classes=project.classes())
    sheet, _ = preview(root / "source", root / "synth", _RECIPES, seed=seed)

    say("Capturing from three generated cameras")
    crops, problems = capture_demo(project)

    say("Finding wrong labels, and correcting them")
    corrected, corrections, unreadable = clean_demo(root / "target")

    say("Grading and splitting the crops")
    split = split_dataset(root / "target", root / "splits", seed=seed)

    say("Publishing the split for Hugging Face's loader")
    # The drawn shop has no people, so no face detector is downloaded.
    published = publish_dataset(
        root / "splits", root / "published", "huggingface", include=[root / "synth" / "scene"], keep_faces=True
    )
    pictures = {"every level": sheet, **({"captured crops": crops} if crops else {}), "the split": split.report}
    problems = [*made.problems, *problems, *unreadable, *split.problems, *published.problems]
    scores = _learn(project, say, problems) if train else None
    pictures |= {"the classifier": scores.report} if scores and scores.report else {}
    page = render(
        "demo.html",
        levels=embedded_image(sheet, _SHEET_PX),
        crops=crops and embedded_image(crops, _SHEET_PX),
        corrected=corrected,
        corrections=corrections,
        split=split,
        published=published,
        card=quote(relative_path(published.card, root)),
        scores=scores,
        links={what: quote(relative_path(path, root)) for what, path in pictures.items()},
    )
    return DemoResult(root, pictures, problems=tuple(problems), report=save_page(page, root, "report"))


def _learn(project: Project, say: Callable[[str], None], problems: list[Problem]) -> "Evaluation | None":
    try:
        from retailkit import adapt
    except RetailkitError as error:
        say(f"No classifier is trained: {error}")
        return None
    root = project.root
    say("Training a small classifier on the photos, and adapting it to the unlabelled crops")
    trained = adapt.train_classifier(
        root / "source",
        root / "splits" / "train",
        recipe="demo",
        mix="O+E+M+scene",
        runs=root / "runs",
        seed=project.settings.seed,
    )
    adapt.calibrate_run(trained.run, root / "splits" / "val")
    scores = adapt.evaluate_run(trained.run, root / "splits" / "test")
    say("  Accuracy: " + ", ".join(f"{name} {rate.accuracy:.0%}" for name, rate in scores.difficulties.items()))

    say("Exporting it, and classifying the test crops with the exported model")
    model = adapt.export_run(trained.run, trained.run / "model.onnx").model
    named = predict_images(open_model(model), root / "splits" / "test", vote="cameras")
    say(f"  {named.images[0].file} is {named.images[0].label}, with a confidence of {named.images[0].confidence:.2f}")
    problems += [*trained.problems, *scores.problems, *named.problems]
    return scores


def _require_free(root: Path, inputs_only: bool) -> None:
    """A folder that the same demo began is free too."""
    table, manifest = root / TABLE, root / "source" / MANIFEST
    if inputs_only and table.is_file() and table.read_bytes() == table_bytes():
        return
    if not inputs_only and manifest.is_file() and read_header(manifest).get("stage") == "demo":
        return
    if root.is_file() or any(p.is_file() and not p.name.startswith(TEMPORARY_PREFIX[:-1]) for p in root.rglob("*")):
        raise FileError(root, "is in use; give the demo a new or empty folder")


def _draw_source(folder: Path) -> None:
    with DatasetWriter(folder, "demo") as writer:
        writer.describe({}, [name for name, *_ in PRODUCTS])
        for number, (name, *_) in enumerate(PRODUCTS):
            front = draw_front(number)
            for view in range(_PHOTOS):
                file = f"{name}/{view:02}.jpg"
                if writer.line(file) is None or not (folder / file).exists():
                    writer.add(file, name, encode_image(photograph(front, np.random.default_rng([number, view]))))
