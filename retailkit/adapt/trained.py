"""Opens a run as a classifier."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from retailkit._core.paths import name_key
from retailkit._core.types import Array, Pixels, Progress, StrPath
from retailkit.adapt.device import DeviceContext
from retailkit.adapt.fitting import RunCalibration
from retailkit.adapt.methods import METHODS
from retailkit.adapt.network import Network, as_input, build_network
from retailkit.adapt.pretrained import patch_px
from retailkit.adapt.recipe import TrainingRecipe, with_schedule
from retailkit.adapt.recipe_files import recipe_of_run
from retailkit.adapt.run_files import read_tensors
from retailkit.adapt.views import shuffle_patches, square_px
from retailkit.data.dataset import Dataset, open_input
from retailkit.data.sample import Sample
from retailkit.errors import FileError, Problem, first_few
from retailkit.predict.classifier import UNKNOWN, Classifier, ModelCard, Scores
from retailkit.predict.discriminant import Discriminant
from retailkit.project.details import ProductDetails
from retailkit.project.runs import MODEL, RUN, read_run, weights_file


class InferenceModel(nn.Module):
    """What torch computes of an exported model: images from 0 to 1 in, the fields of `Scores` out. For a discriminant
    to finish, it gives the logits in place of the probabilities, and the embeddings last."""

    prototypes: Tensor
    matches: Tensor

    def __init__(
        self, network: Network, unknown: Mapping[str, Tensor], temperature: float, for_discriminant: bool
    ) -> None:
        super().__init__()
        self.network, self.temperature, self.for_discriminant = network, temperature, for_discriminant
        self.register_buffer("prototypes", unknown.get("prototypes"))
        self.register_buffer("matches", unknown.get("matches"))

    def forward(self, images: Tensor) -> tuple[Tensor, ...]:
        (features, logits), embeddings = self.network.with_embeddings(images)
        strangeness = logits[:, 0] * 0 - 1
        if self.prototypes is not None:
            cosines, known = nn.functional.normalize(features, dim=1) @ self.prototypes.T, self.matches >= 0
            strangeness = torch.where(known, -1.0, cosines).amax(1) - torch.where(known, cosines, -1.0).amax(1)
        if self.for_discriminant:
            return logits, features, strangeness, embeddings
        return (logits / self.temperature).softmax(1), features, strangeness


@dataclass(frozen=True)
class TrainedRun:
    folder: Path
    record: dict[str, Any]
    recipe: TrainingRecipe
    model: InferenceModel
    card: ModelCard
    discriminant: Discriminant | None

    @classmethod
    def open(cls, run: StrPath, device: str | None = None) -> "TrainedRun":
        folder = Path(run)
        record, file = read_run(folder), _require_weights(folder)
        recipe, context = (
            with_schedule(recipe_of_run(folder), record.get("schedule", {})),
            DeviceContext(device, alone=True),
        )
        (tensors, _), rectified = read_tensors(file), METHODS[recipe.method].rectified_features
        with torch.random.fork_rng([]):
            network = build_network(recipe, len(record["classes"]), context, rectified=rectified, empty=True)
        try:
            network.load_state_dict(tensors["network"])
        except (RuntimeError, KeyError) as error:
            raise FileError(file, f"does not fit the network in {RUN}; copy the run again") from error
        calibration = RunCalibration.read(folder)
        arrays = {name: tensor.numpy() for name, tensor in tensors.get("discriminant", {}).items()}
        images, backbone, unknown = recipe.images, recipe.network.backbone, tensors.get("unknown", {})
        details = ProductDetails(folder)  # so that a changed barcode needs no training
        card = ModelCard(
            classes=tuple(record["classes"]),
            method=recipe.method,
            backbone=backbone,
            size_px=images.size_px,
            centre_crop=images.centre_crop,
            square_px=square_px(images.size_px, patch_px(backbone)),
            finds_unknown=bool(unknown or calibration.farthest or arrays.get("weight")),
            temperature=calibration.temperature,
            barcodes=details.column("barcode", record["classes"], record.get("barcodes", ())),
            categories=details.column("category", record["classes"], record.get("categories", ())),
            least_logit=calibration.least_logit,
            least_lead=calibration.least_lead,
            farthest=calibration.farthest,
        )
        model = InferenceModel(network, unknown, card.temperature or 1, bool(arrays)).to(context.device).eval()
        return cls(folder, record, recipe, model, card, Discriminant(**arrays) if arrays else None)

    @property
    def finished(self) -> bool:
        return (self.folder / MODEL).is_file()

    @torch.no_grad()
    def outputs(self, views: Pixels) -> list[Array]:
        """Those of the `model`."""
        images = as_input(torch.tensor(views), self.model.network.context.device)
        return [output.cpu().numpy() for output in self.model(images)]

    def classifier(self) -> Classifier:
        def forward(views: Pixels) -> Scores:
            if self.discriminant is None:
                return Scores(*self.outputs(views))
            logits, features, _, embeddings = self.outputs(views)
            probabilities, strangeness = self.discriminant.answers(logits, embeddings, self.card)
            return Scores(probabilities, features, strangeness)

        return Classifier(self.card, forward)


def _require_weights(run: Path) -> Path:
    if (file := weights_file(run)) is None:
        raise FileError(run, "has no weights yet; run the same `retailkit adapt` again")
    return file


def read_weights(run: Path) -> dict[str, Tensor]:
    return read_tensors(_require_weights(run))[0]["network"]


def open_run(run: StrPath, device: str | None = None) -> Classifier:
    """Open a run's model; or its last healthy checkpoint, where training was stopped.

    Args:
        run: The folder of a training run.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.

    Returns:
        A classifier that runs in torch.

    Raises:
        RetailkitError: The folder is no run, or has no weights yet.
    """
    return TrainedRun.open(run, device).classifier()


@dataclass(frozen=True)
class Scored:
    """`truth` has each sample's class id, or `UNKNOWN` for a product that the model lacks. `shuffled` scores the
    negative views."""

    dataset: Dataset
    truth: Array
    plain: Scores
    shuffled: Scores
    problems: tuple[Problem, ...]


def score_labelled(classifier: Classifier, folder: Path, *, progress: Progress | None) -> Scored:
    dataset = open_input(folder)
    ids = {name_key(name): number for number, name in enumerate(classifier.card.classes)}
    labelled = tuple(sample for sample in dataset if sample.label is not None)
    if not labelled:
        raise FileError(folder, "has no labels to score against; use one folder per product, or `retailkit predict`")
    if not any(name_key(sample.label or "") in ids for sample in labelled):
        theirs, ours = first_few(dataset.classes), first_few(classifier.card.classes)
        raise FileError(folder, f"has none of the model's products: it holds {theirs}, and the model knows {ours}")
    problems = [Problem(s.file, "is in no product's folder, so it was not scored") for s in dataset if s.label is None]
    samples: list[Sample] = []
    plain, shuffled = [], []
    for batch, views in classifier.views(Dataset(dataset.root, labelled, dataset.classes), problems, progress):
        samples += batch
        plain.append(classifier.score(views))
        rngs = (np.random.default_rng(int(sample.hash or "0", 16)) for sample in batch)
        negatives = [shuffle_patches(v, classifier.card.square_px, rng) for v, rng in zip(views, rngs, strict=True)]
        shuffled.append(classifier.score(np.stack(negatives)))
    truth = np.array([ids.get(name_key(sample.label or ""), UNKNOWN) for sample in samples])
    read = Dataset(dataset.root, tuple(samples), dataset.classes)
    return Scored(read, truth, Scores.joined(plain), Scores.joined(shuffled), tuple(problems))
