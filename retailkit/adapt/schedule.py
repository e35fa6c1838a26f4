"""Fits a recipe's schedule to the number of products, the device's memory and the time that is allowed."""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from retailkit.adapt.fitting import example_items, unlabelled_items
from retailkit.adapt.methods import METHODS
from retailkit.adapt.methods.method import Method, Setup, load_batches
from retailkit.adapt.recipe import Schedule, TrainingRecipe, with_schedule
from retailkit.errors import RetailkitError, count
from retailkit.project.runs import CHECKPOINT, read_run

PHASES = "warm_up", "training"
_TIMED_STEPS, _TIMED_S = 4, 2.0
_LEAST_BATCH = 8
_SAFETY = 0.93  # the optimiser and the checkpoints are not timed


class Timetable(NamedTuple):
    """`seconds` is how long the recipe should take with this `schedule`."""

    schedule: Schedule
    seconds: float
    notes: list[str]


def is_given(given: Collection[str], table: str, key: str) -> bool:
    """Whether the user set this, by its dotted key or with its whole table."""
    return table in given or f"{table}.{key}" in given


def grown(recipe: TrainingRecipe, products: int, given: Collection[str]) -> TrainingRecipe:
    """Beyond the recipe's own number of products, steps grow with the square root: most of what is learnt about
    hands, light and blur serves every product."""
    factor = math.sqrt(max(1, products / recipe.products)) if recipe.products else 1
    phases = (name for name in PHASES if not is_given(given, name, "steps"))
    return with_schedule(recipe, {name: {"steps": round(factor * getattr(recipe, name).steps)} for name in phases})


@contextmanager
def explaining_memory() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        remedy = "lower the settings training.batch and warm_up.batch, or images.size_px"
        raise RetailkitError(f"the device ran out of memory; {remedy}") from error


def scheduled(
    setup: Setup,
    run: Path,
    record: dict[str, Any],
    given: Collection[str],
    spent_s: float,
    notes: list[str],
    say: Callable[[str], None],
) -> Setup:
    """With the schedule that suits this machine, which goes into the `record`. A run that resumes keeps its own."""
    if setup.network.context.broadcast_object((run / CHECKPOINT).is_file()):
        schedule = read_run(run).get("schedule", {})
    else:
        schedule, seconds, changes = _timetable(setup, given, spent_s)
        notes += changes
        for note in *changes, f"This will take about {count(max(1, round(seconds / 60)), 'minute')}":
            say(f"{note}.")
    record |= {"schedule": schedule} if schedule else {}
    recipe = with_schedule(setup.recipe, schedule)
    return replace(setup, recipe=recipe, phase=recipe.training)


def _timetable(setup: Setup, given: Collection[str], spent_s: float) -> Timetable:
    """Tries a few steps of each phase, which change no weight. `spent_s` of the recipe's minutes are gone already."""
    recipe, schedule, notes = setup.recipe, Schedule(), list[str]()
    step_s, image_s, started = dict[str, float](), 0.0, time.monotonic()
    for name, kind in zip(PHASES, (METHODS["source-only"], METHODS[recipe.method]), strict=True):
        while name not in step_s and (phase := getattr(with_schedule(recipe, schedule), name)).steps:
            try:
                step_s[name], image_s = _time_steps(kind, replace(setup, phase=phase))
            except torch.OutOfMemoryError:
                alone = setup.network.context.world_size == 1
                if is_given(given, name, "batch") or phase.batch < 2 * _LEAST_BATCH or not alone:
                    raise
                # As many images are seen in all. SGD's rate goes with the batch.
                rate = phase.lr / 2 if phase.optimiser == "sgd" else phase.lr
                schedule[name] = {"batch": phase.batch // 2, "steps": 2 * phase.steps, "lr": rate}
        if name in schedule:
            notes.append(f"{name}.batch is lowered to {schedule[name]['batch']}, to fit the device's free memory")
    steps = {name: getattr(with_schedule(recipe, schedule), name).steps for name in step_s}
    training_s = sum(steps[name] * step_s[name] for name in steps) / _SAFETY
    fitting_s = image_s * (len(example_items(setup)) + len(unlabelled_items(setup)))
    left_s = 60 * recipe.minutes - spent_s - (time.monotonic() - started)
    if recipe.minutes and training_s + fitting_s > left_s:
        if fitting_s > left_s / 3:
            images = max(3, int(recipe.discriminant.images * left_s / 3 / fitting_s))
            schedule["discriminant"], fitting_s = {"images": images}, fitting_s * images / recipe.discriminant.images
        fraction = min(1, max(left_s - fitting_s, 0) / training_s)
        for name in steps:
            schedule[name] = schedule.get(name, {}) | {"steps": max(1, int(fraction * steps[name]))}
        training_s *= fraction
        notes.append(
            f"To end within {recipe.minutes:g} minutes, training has {fraction:.0%} of its steps; "
            "more `minutes` give a better model"
        )
    return setup.network.context.broadcast_object(Timetable(schedule, training_s + fitting_s, notes))


def _time_steps(kind: type[Method], setup: Setup) -> tuple[float, float]:
    """The seconds for one step, and for making and embedding one image."""
    network, context, phase = setup.network, setup.network.context, setup.phase
    buffers, times = [buffer.clone() for buffer in network.buffers()], list[tuple[float, float]]()
    network.train().backbone.freeze(phase.frozen, phase.frozen_batch_norm)
    method = kind(setup).to(context.device)
    try:
        for step in range(_TIMED_STEPS):
            started = time.perf_counter()
            [batch] = load_batches(method.plan, range(step, step + 1), context, 0)
            loaded = time.perf_counter()
            method.backward(batch, step).source_logits.cpu()  # which waits for a GPU
            times.append(((loaded - started) / max(setup.workers, 1), time.perf_counter() - loaded))
            if context.broadcast_object(step and sum(map(sum, times)) > _TIMED_S):
                break
        with torch.no_grad():
            started = time.perf_counter()
            network.eval().with_embeddings(batch["images"])[1].cpu()
            forward_s = time.perf_counter() - started
    finally:
        network.zero_grad()
        for buffer, before in zip(network.buffers(), buffers, strict=True):
            buffer.copy_(before)
    loading_s, computing_s = np.median(times[1:], axis=0).tolist()  # the first step also warms the caches
    step_s = max(loading_s, computing_s) if setup.workers else loading_s + computing_s
    return step_s, (loading_s + forward_s) / (len(batch["images"]) * context.world_size)
