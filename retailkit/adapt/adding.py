"""Adds products to a trained run: on a shorter schedule, and without forgetting how the cameras see the old ones."""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import numpy as np

from retailkit.adapt.domain import Domain, Item
from retailkit.adapt.inputs import Inputs
from retailkit.adapt.network import learnt_classes
from retailkit.adapt.recipe import AddingSettings, TrainingRecipe, with_schedule
from retailkit.adapt.schedule import PHASES, is_given
from retailkit.adapt.trained import open_run, read_weights
from retailkit.predict.classifier import BATCH, UNKNOWN
from retailkit.project.runs import read_seen


def new_products(inputs: Inputs, earlier: Path) -> list[int]:
    """The ids of those that the source shows and the earlier run has not learnt."""
    return sorted(set(inputs.source.labels.tolist()) - set(learnt_classes(read_weights(earlier))))


def shortened(recipe: TrainingRecipe, given: Collection[str]) -> TrainingRecipe:
    """With the `[adding]` fractions of each phase's steps and rate, except for the dotted keys that were `given`."""
    phases = {}
    for name in PHASES:
        phase, fraction = getattr(recipe, name), getattr(recipe.adding, name)
        changes = {
            "steps": max(round(phase.steps * fraction), int(name == "training")),
            "lr": phase.lr * recipe.adding.lr,
        }
        kept = {key: value for key, value in changes.items() if not is_given(given, name, key)}
        phases[name] = kept
    return with_schedule(recipe, phases)


def for_adding(inputs: Inputs, new: Collection[int], settings: AddingSettings, earlier: Path, device: str) -> Inputs:
    """With what the earlier run remembers, and the new products' images repeated until they have their fraction."""
    items = [*inputs.source.items, *(_remembered(inputs, earlier, device) if settings.remember else ())]
    fresh = [item for item in items if item.label in new]
    repeats = round(settings.new / (1 - settings.new) * (len(items) - len(fresh)) / len(fresh))
    return replace(inputs, source=Domain([*items, *fresh * (repeats - 1)]))


def _remembered(inputs: Inputs, earlier: Path, device: str) -> list[Item]:
    """The target images that the earlier run adapted to, under its own answers, at each level that is made on the fly.
    Learning from the source alone would undo that adaptation, and there are too few steps to do it again."""
    adapted_to = read_seen(earlier)["without_labels"] - {item.photo.sample.hash for item in inputs.source.items}
    photos = [item.photo for item in inputs.target.items if item.label < 0 and item.photo.sample.hash in adapted_to]
    levels, classifier = dict.fromkeys(item.synthesiser for item in inputs.source.items), open_run(earlier, device)
    items = []
    for batch in (photos[start : start + BATCH] for start in range(0, len(photos), BATCH)):
        answers = classifier.score(np.stack([classifier.view(photo.read()) for photo in batch])).choices().tolist()
        known = [(photo, label) for photo, label in zip(batch, answers, strict=True) if label != UNKNOWN]
        items += [Item(photo, label, level, guessed=True) for photo, label in known for level in levels]
    return items
