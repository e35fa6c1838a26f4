"""Fits the discriminant and the calibration of a trained network."""

import itertools
from collections import defaultdict
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from retailkit._core.types import Progress
from retailkit.adapt.data.domain import UNLABELLED, Item
from retailkit.adapt.methods.inference import outputs_of
from retailkit.adapt.methods.method import Setup
from retailkit.adapt.models.calibration import RunCalibration, fit_temperature
from retailkit.adapt.training.self_training import self_trained
from retailkit.adapt.training.unlisted import find_unlisted
from retailkit.imaging.sheets import evenly_spaced
from retailkit.predict.classifier import Array
from retailkit.predict.discriminant import Discriminant, leads
from retailkit.predict.enrol import ANY_WAY_UP
from retailkit.synth import Synthesiser

_HELD_OUT_EVERY = 4  # one example in so many is left out of the discriminant that is calibrated
_KNOWN_EXAMPLES = 0.99  # the fraction of the held-out examples that the thresholds let pass
_LEAST_LEAD = 0.4  # of the examples' median; scenes with no product stay below it
_MOSTLY_MATCHED = 0.5
_KNOWN_TARGET = 2 / 3  # the least fraction of a target that is taken to show the source's products


class Head(NamedTuple):
    """`unlisted` are the target images that seem to show products which the source lacks."""

    discriminant: Discriminant
    calibration: RunCalibration
    unlisted: list[Item]


def fit_head(setup: Setup, progress: Progress | None) -> Head:
    network, settings = setup.network, setup.recipe.discriminant
    items, unlabelled, classes = example_items(setup), unlabelled_items(setup), network.head.out_features

    def output(images: Tensor) -> Tensor:
        (_, logits), embeddings = network.with_embeddings(images)
        return torch.cat([logits, embeddings], 1)

    rows = outputs_of(setup, items + unlabelled, output, progress)
    logits, target_logits = np.split(rows[:, :classes], [len(items)])
    examples, target = np.split(rows[:, classes:], [len(items)])
    labels = np.array([item.label for item in items])
    fitted, calibration = _calibrated(examples, logits, labels, settings.weight)
    if setup.recipe.decoys:
        calibration = calibration._replace(least_lead=round(_LEAST_LEAD * float(np.median(leads(logits))), 4))
    if not unlabelled:
        return Head(Discriminant.fit(examples, labels, classes, settings.weight), calibration, [])

    # The cameras may differ from all that was synthesised, so that known products look strange in them.
    labelled_fraction = 1 - len(unlabelled) / len(_target_sample(setup))
    distances = fitted.distances(target)
    known_fraction = max(0, (_KNOWN_TARGET - labelled_fraction) / (1 - labelled_fraction))
    calibration = calibration.passing(target_logits, distances, known_fraction)
    is_known = (target_logits.max(1) >= calibration.least_logit) & (distances <= calibration.farthest)

    # That an image was not matched says something only where matching finds most images, and finds that product.
    is_candidate = np.isin(target_logits.argmax(1), _labels_in_target(setup)) & (labelled_fraction >= _MOSTLY_MATCHED)
    is_unlisted, weights = find_unlisted(examples, labels, target, is_candidate)

    learnt = self_trained(examples, labels, target[is_known & ~is_unlisted], classes, settings.weight, settings.rounds)
    return Head(replace(learnt, unlisted=weights), calibration, list(itertools.compress(unlabelled, is_unlisted)))


def _calibrated(examples: Array, logits: Array, labels: Array, weight: float) -> tuple[Discriminant, RunCalibration]:
    """A discriminant of most of the examples, and its calibration on the others. The network has learnt from their
    products' own pictures, and errs on them less than it will in use; so its confidences are never raised."""
    is_first = np.r_[True, labels[1:] != labels[:-1]]  # each product keeps an example
    held_out = (np.arange(len(labels)) % _HELD_OUT_EVERY == 1) & ~is_first
    fitted = Discriminant.fit(examples[~held_out], labels[~held_out], logits.shape[1], weight)
    scored = held_out if held_out.any() else ~held_out
    temperature = fit_temperature(fitted.probabilities(logits[scored], examples[scored]), labels[scored])
    calibration = RunCalibration(max(temperature, 1.0))
    calibration = calibration.passing(logits[scored], fitted.distances(examples[scored]), _KNOWN_EXAMPLES)
    # Examples that hardly vary, as from a studio, would make the least change of light or size look strange.
    farthest = max(calibration.farthest or 0, round(fitted.spacing() / 2, 4))
    return fitted, calibration._replace(farthest=farthest)


def unlabelled_items(setup: Setup) -> list[Item]:
    """Those of a sample of the target that have no label, from matching or otherwise."""
    labelled = {item.photo.sample.hash for item in setup.source.items}
    return [i for i in _target_sample(setup) if i.label == UNLABELLED and i.photo.sample.hash not in labelled]


def _target_sample(setup: Setup) -> list[Item]:
    return evenly_spaced(setup.target.items, setup.recipe.discriminant.images * setup.network.head.out_features)


def _labels_in_target(setup: Setup) -> list[int]:
    """The products of which the source has target images, as it has those that were matched."""
    in_target = {item.photo.sample.hash for item in setup.target.items}
    return [item.label for item in setup.source.items if item.photo.sample.hash in in_target]


def example_items(setup: Setup) -> list[Item]:
    """Of each product, a sample of its labelled items. Those that are synthesised may be used several times, and
    every third scene shows the product any way up."""
    by_label, chosen = defaultdict[int, list[Item]](list), list[Item]()
    for item in (*setup.source.items, *setup.target.items):
        by_label[item.label].append(item)
    by_label.pop(UNLABELLED, None)
    wanted, any_way_up = setup.recipe.discriminant.images, cache(_any_way_up)
    for own in by_label.values():
        items = evenly_spaced(own, wanted)
        items += itertools.islice(itertools.cycle(item for item in items if item.synthesiser), wanted - len(items))
        for number, item in enumerate(items):
            is_turned = number % 3 == 2 and item.synthesiser and item.synthesiser.recipe.scene.enabled
            chosen.append(item._replace(synthesiser=any_way_up(item.synthesiser)) if is_turned else item)
    return chosen


def _any_way_up(like: Synthesiser) -> Synthesiser:
    hands, backgrounds, packshots = like.assets
    return Synthesiser(ANY_WAY_UP, hands, backgrounds, catalogue=packshots)
