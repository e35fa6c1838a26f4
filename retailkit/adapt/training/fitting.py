"""Fits the discriminant of a trained network."""

import itertools
from collections import defaultdict
from functools import cache

import numpy as np

from retailkit.adapt.data.domain import UNLABELLED, Item
from retailkit.adapt.methods.inference import outputs_of
from retailkit.adapt.methods.method import Setup
from retailkit.adapt.training.self_training import self_trained
from retailkit.parallel.map import Progress
from retailkit.predict.discriminant import Discriminant
from retailkit.predict.example_recipes import ANY_WAY_UP
from retailkit.report.sheet import evenly_spaced
from retailkit.synth import Synthesiser


def fit_discriminant(setup: Setup, progress: Progress | None) -> Discriminant:
    network, settings, items = setup.network, setup.recipe.discriminant, example_items(setup)
    embedded = outputs_of(
        setup, items + unlabelled_items(setup), lambda images: network.with_embeddings(images)[1], progress
    )
    labels = np.array([item.label for item in items])
    examples, unlabelled = np.split(embedded, [len(items)])
    return self_trained(examples, labels, unlabelled, network.head.out_features, settings.weight, settings.rounds)


def unlabelled_items(setup: Setup) -> list[Item]:
    """A sample of the target images that have no label, from matching or otherwise."""
    settings = setup.recipe.discriminant
    labelled = {item.photo.sample.hash for item in setup.source.items}
    items = [i for i in setup.target.items if i.label == UNLABELLED and i.photo.sample.hash not in labelled]
    return evenly_spaced(items, settings.images * setup.network.head.out_features) if settings.rounds else []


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
