"""What is fitted after training: the discriminant, the temperature, and the thresholds for unknown products."""

import itertools
import math
from collections import defaultdict
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.neighbors import NearestNeighbors
from torch import Tensor

from retailkit._core.types import Array, Features, Indices, Progress, Scores
from retailkit.adapt.domain import UNLABELLED, Example
from retailkit.adapt.methods.method import Setup, outputs_of
from retailkit.adapt.settings import DiscriminantSettings
from retailkit.errors import first_few
from retailkit.imaging.sheets import evenly_spaced
from retailkit.predict.discriminant import Discriminant, leads, softmax
from retailkit.project.runs import CALIBRATION, run_format

_TEMPERATURES = np.geomspace(0.25, 16, 145)  # those that are tried, 3% apart
_LEAST_LOGIT = -2.0  # the decoys' is 0, but they are a fifth of training, and unknown products are rarer in use
_FARTHEST = 1.7  # times the median distance of known images; blurred photos reach 1.6, and other kinds of goods 2
_LEAST_LEAD = 0.4  # of the examples' median; scenes with no product stay below it
_MANY_PRODUCTS = 80  # with fewer, the least cosine is lower
_PASSING_LABELLED = 0.99  # the least fraction of labelled images that each threshold lets pass
_PASSING_TARGET = 2 / 3  # the least fraction of a target that is taken to show the source's products
_HELD_OUT_EVERY = 4  # one example in so many is left out of the discriminant that is calibrated
_LEAST_CONFIDENCE = 0.5  # of an answer that self-training learns from
_WEIGHT_OF_A_PHOTO = 4  # in self-training, beside a scene's 1
_MOSTLY_MATCHED = 0.5  # the least fraction of the target with a label, for unlisted products to be looked for
_NEIGHBOURS = 8  # also the fewest images that count as an unlisted product's
_UNMATCHED_NEIGHBOURS = 7  # of those, for an image of an unlisted product
_INVERSE_PENALTY = 10.0  # of the logistic regression that finds unlisted products


class RunCalibration(NamedTuple):
    """The fields are those of a `ModelCard`. Each is None where it was never fitted."""

    temperature: float | None = None
    least_logit: float | None = None
    farthest: float | None = None
    least_lead: float | None = None
    least_cosine: float | None = None

    @classmethod
    def read(cls, run: Path, *, from_training: bool = False) -> "RunCalibration":
        """Empty for a run that was stopped, and for one that an earlier release did not calibrate."""
        file = run / CALIBRATION
        record = run_format(CALIBRATION).read(file, "temperature") if file.is_file() else {}
        values = record.get("from_training", {}) if from_training else record
        return cls(*map(values.get, cls._fields))

    def write(self, run: Path, from_training: "RunCalibration", **about: object) -> None:
        """Training's own values are kept, so that each later calibration starts from them."""
        record = self._asdict() | {"from_training": from_training._asdict()}
        run_format(CALIBRATION).write(run / CALIBRATION, record | about)

    def passing(
        self, logits: Scores, discriminant: Discriminant, embeddings: Features, fraction: float = _PASSING_LABELLED
    ) -> "RunCalibration":
        """With thresholds that each let at least this fraction of some known images pass. They are only ever loosened.
        At first they are a fixed logit, and a multiple of the median distance."""

        def lowered(threshold: float, scores: Scores) -> float:
            return round(float(min(threshold, np.quantile(scores, 1 - fraction))), 4)

        distances = discriminant.distances(embeddings)
        farthest = self.farthest or _FARTHEST * np.median(distances)
        return self._replace(
            least_logit=lowered(_LEAST_LOGIT if self.least_logit is None else self.least_logit, logits.max(1)),
            least_lead=self.least_lead and lowered(self.least_lead, leads(logits)),
            least_cosine=self.least_cosine and lowered(self.least_cosine, discriminant.cosines(embeddings).max(1)),
            farthest=round(float(max(farthest, np.quantile(distances, fraction), 1e-3)), 4),
        )


def fit_temperature(probabilities: Scores, truth: Indices) -> float:
    """Temperature scaling (Guo et al., ICML 2017): the temperature that makes the truth likeliest. As in Platt's
    method, each label is doubted by one in N + 2, so that a small set with no mistake does not ask for certainty."""
    doubt = 1 / (len(truth) + 2)

    def loss(temperature: float) -> float:
        logits = np.log(np.maximum(probabilities.astype(float), 1e-45)) / temperature
        logs = logits - np.logaddexp.reduce(logits, 1, keepdims=True)
        true = logs[np.arange(len(truth)), truth]
        logs[np.arange(len(truth)), truth] = -np.inf
        return -float(((1 - doubt) * true + doubt * np.logaddexp.reduce(logs, 1)).mean())

    return round(float(min(_TEMPERATURES, key=loss)), 4)


def fit_head(setup: Setup, notes: list[str], progress: Progress | None) -> tuple[Discriminant, RunCalibration]:
    settings, classes = setup.recipe.discriminant, setup.network.head.out_features
    labelled, unlabelled = labelled_examples(setup), unlabelled_examples(setup)

    def output(images: Tensor) -> Tensor:
        (_, logits), embeddings = setup.network.with_embeddings(images)
        return torch.cat([logits, embeddings], 1)

    rows = outputs_of(setup, labelled + unlabelled, output, progress)
    logits, target_logits = np.split(rows[:, :classes], [len(labelled)])
    examples, target = np.split(rows[:, classes:], [len(labelled)])
    labels = np.array([example.label for example in labelled])
    fitted, calibration = _calibrated(examples, logits, labels, settings.weight)
    if setup.recipe.decoys:
        calibration = calibration._replace(least_lead=round(_LEAST_LEAD * float(np.median(leads(logits))), 4))
    whole = Discriminant.fit(examples, labels, classes, settings.weight)
    if settings.least_cosine:
        # A stranger's highest cosine is the largest of as many chance values as there are products.
        by_chance = math.sqrt(min(1, math.log(whole.present.sum(), _MANY_PRODUCTS)))
        usual = float(np.median(whole.cosines(examples).max(1)))
        calibration = calibration._replace(least_cosine=round(settings.least_cosine * by_chance * usual, 4))
    if not unlabelled:
        return whole, calibration

    # The cameras may differ from all that was synthesised, so that known products look strange in them.
    labelled_fraction = 1 - len(unlabelled) / len(_target_sample(setup))
    passing_fraction = max(0, (_PASSING_TARGET - labelled_fraction) / (1 - labelled_fraction))
    calibration = calibration.passing(target_logits, fitted, target, passing_fraction)

    # That an image was not matched says something only where matching finds most images, and finds that product.
    in_target = {example.hash for example in setup.target.examples}
    matched = [example.label for example in setup.source.examples if example.hash in in_target]
    is_candidate = np.isin(target_logits.argmax(1), matched) & (labelled_fraction >= _MOSTLY_MATCHED)
    is_unlisted, weights = find_unlisted(examples, labels, target, is_candidate)
    if is_unlisted.any():
        files = [example.photo.sample.file for example in itertools.compress(unlabelled, is_unlisted)]
        notes.append(
            f"{len(files):,} target images seem to show products that the source lacks, and images like them will "
            f"get no label: {first_few(files)}. If they are of known products, label them and train again"
        )

    # A small lead keeps no image out of self-training, which is there to tell such products apart.
    is_outlier = (target_logits.max(1) < calibration.least_logit) | (fitted.distances(target) > calibration.farthest)
    learnt = self_trained(whole, examples, labels, target[~is_outlier & ~is_unlisted], settings)
    return replace(learnt, unlisted=weights), calibration


def _calibrated(
    examples: Features, logits: Scores, labels: Indices, weight: float
) -> tuple[Discriminant, RunCalibration]:
    """A discriminant of most of the examples, and its calibration on the others. The network has learnt from their
    products' own pictures, and errs on them less than it will in use; so its confidences are never raised."""
    is_first = np.r_[True, labels[1:] != labels[:-1]]  # each product keeps an example
    held_out = (np.arange(len(labels)) % _HELD_OUT_EVERY == 1) & ~is_first
    fitted = Discriminant.fit(examples[~held_out], labels[~held_out], logits.shape[1], weight)
    scored = held_out if held_out.any() else ~held_out
    temperature = fit_temperature(fitted.probabilities(logits[scored], examples[scored]), labels[scored])
    calibration = RunCalibration(max(temperature, 1.0)).passing(logits[scored], fitted, examples[scored])
    # Examples that hardly vary, as from a studio, would make the least change of light or size look strange.
    return fitted, calibration._replace(farthest=max(calibration.farthest or 0, round(fitted.spacing() / 2, 4)))


def labelled_examples(setup: Setup) -> list[Example]:
    """A sample of each product's. Those that are synthesised may be used several times."""
    by_label = defaultdict[int, list[Example]](list)
    for example in (*setup.source.examples, *setup.target.examples):
        by_label[example.label].append(example)
    by_label.pop(UNLABELLED, None)
    wanted, chosen = setup.recipe.discriminant.images, list[Example]()
    for own in by_label.values():
        sample = evenly_spaced(own, wanted)
        again = itertools.cycle(each for each in sample if each.synthesiser)
        chosen += [*sample, *itertools.islice(again, wanted - len(sample))]
    return chosen


def unlabelled_examples(setup: Setup) -> list[Example]:
    """Those of a sample of the target that have no label, from matching or otherwise."""
    labelled = {example.hash for example in setup.source.examples}
    return [each for each in _target_sample(setup) if each.label == UNLABELLED and each.hash not in labelled]


def _target_sample(setup: Setup) -> list[Example]:
    return evenly_spaced(setup.target.examples, setup.recipe.discriminant.images * setup.network.head.out_features)


def self_trained(
    fitted: Discriminant, examples: Features, labels: Indices, unlabelled: Features, settings: DiscriminantSettings
) -> Discriminant:
    """Class-balanced self-training of the examples' discriminant. Each round chooses anew, and takes a larger fraction
    of each product's answers. With one threshold for all, easy products would take their neighbours' photos before the
    hard ones had any."""
    classes = len(fitted.means)
    for number in range(1, settings.rounds + 1) if len(unlabelled) else ():
        probabilities = softmax(fitted.scores(unlabelled))
        chosen = np.repeat(_most_confident(probabilities, number / (settings.rounds + 1)), _WEIGHT_OF_A_PHOTO)
        all_labels = np.r_[labels, probabilities.argmax(axis=1)[chosen]]
        fitted = Discriminant.fit(np.vstack([examples, unlabelled[chosen]]), all_labels, classes, settings.weight)
    return fitted


def _most_confident(probabilities: Scores, fraction: float) -> Indices:
    """The rows of this fraction of each product's answers."""
    answers, confidences = probabilities.argmax(axis=1), probabilities.max(axis=1)
    order = np.argsort(-confidences, kind="stable")
    by_product = (order[answers[order] == product] for product in np.unique(answers))
    rows = np.concatenate([own[: math.ceil(fraction * len(own))] for own in by_product])
    return rows[confidences[rows] > _LEAST_CONFIDENCE]


def find_unlisted(
    examples: Features, labels: Indices, unmatched: Features, is_candidate: Array
) -> tuple[Array, Array | None]:
    """Which rows of `unmatched` show unlisted products; and where any do, weights that give such an image's log-odds
    from its embedding, with the bias last.

    Only the last third of an embedding counts. Its blocks were trained to tell packs apart and to ignore the scene.
    """
    none = np.zeros(len(unmatched), bool), None
    if is_candidate.sum() < _NEIGHBOURS:
        return none
    first = 2 * examples.shape[1] // 3
    late = Discriminant.fit(examples[:, first:], labels, labels.max() + 1, 1)
    rows = late.whiten(np.vstack([examples, unmatched])[:, first:])
    neighbours = NearestNeighbors(n_neighbors=_NEIGHBOURS, metric="cosine").fit(rows).kneighbors()[1][len(examples) :]
    is_unlisted = is_candidate & ((neighbours >= len(examples)).sum(1) >= _UNMATCHED_NEIGHBOURS)
    if is_unlisted.sum() < _NEIGHBOURS:
        return none

    length = np.linalg.norm(rows, axis=1).mean()
    regression = LogisticRegression(C=_INVERSE_PENALTY, class_weight="balanced", max_iter=500)
    regression.fit(rows / length, np.r_[np.zeros(len(examples), bool), is_unlisted])
    weights = late.whitening @ regression.coef_[0] / length
    bias = regression.intercept_[0] - late.centre @ weights
    return is_unlisted, np.r_[np.zeros(first), weights, bias].astype(np.float32)
