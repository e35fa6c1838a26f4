"""Adds products to a trained run, on a shorter schedule."""

from collections.abc import Collection
from dataclasses import replace

from retailkit.adapt.domain import Domain
from retailkit.adapt.inputs import Inputs
from retailkit.adapt.recipe import TrainingRecipe


def shortened(recipe: TrainingRecipe, given: Collection[str]) -> TrainingRecipe:
    """With the `[adding]` shares of each phase's steps and rate, except for the dotted keys that were `given`."""
    phases = {}
    for name in "warm_up", "training":
        phase, share = getattr(recipe, name), getattr(recipe.adding, name)
        changes = {"steps": max(round(phase.steps * share), int(name == "training")), "lr": phase.lr * recipe.adding.lr}
        kept = {key: value for key, value in changes.items() if not {name, f"{name}.{key}"} & set(given)}
        phases[name] = phase.model_copy(update=kept)
    return recipe.model_copy(update=phases)


def favouring(inputs: Inputs, new: Collection[int], share: float) -> Inputs:
    """With the new products' source images repeated until they are about this share of all."""
    items = [item for item in inputs.source.items if item.label in new]
    repeats = round(share / (1 - share) * (len(inputs.source) - len(items)) / len(items))
    return replace(inputs, source=Domain([*inputs.source.items, *items * (repeats - 1)]))
