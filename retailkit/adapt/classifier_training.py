"""`train_classifier`: from folders and a recipe to a run."""

import os
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from retailkit import __version__
from retailkit._core.opencv import single_threaded
from retailkit._core.paths import relative_path
from retailkit._core.provenance import Provenance
from retailkit._core.types import Progress, StrPath
from retailkit._core.writing import locked
from retailkit.adapt.adding import for_adding, new_products, shortened
from retailkit.adapt.device import DeviceContext, choose_device, process_group
from retailkit.adapt.domain import ImageLoader
from retailkit.adapt.inputs import (
    Inputs,
    Synthesis,
    further_problems,
    is_recipe_file,
    levels_made,
    match_target,
    matches_folder,
    matching_notes,
    mix_names,
    read_inputs,
)
from retailkit.adapt.methods import METHODS
from retailkit.adapt.methods.method import Setup
from retailkit.adapt.network import Network, build_network
from retailkit.adapt.recipe import TrainingRecipe
from retailkit.adapt.recipe_files import Situation, choose_recipe, own_recipe_file
from retailkit.adapt.run_files import claim_run, describe_run, free_run, write_seen
from retailkit.adapt.schedule import explaining_memory, grown, scheduled
from retailkit.adapt.trained import read_weights
from retailkit.adapt.trainer import Trainer, TrainingFailed
from retailkit.data.dataset import Dataset, as_catalogue, open_input
from retailkit.data.layouts import part_of_split
from retailkit.data.results import Result
from retailkit.errors import FileError, RetailkitError, first_few
from retailkit.match import MatchResult
from retailkit.project.details import ProductDetails
from retailkit.project.inputs import LABELLED, dataset_input, file_input
from retailkit.project.runs import ADAPT, CATALOGUE, CHECKPOINT, RUN, read_run, run_format, weights_file


@dataclass(frozen=True)
class TrainResult(Result):
    """`trained` is False where the run was finished already. `data_share` is the part of `seconds` spent waiting for
    images and views. `added` are the products that the run which it started from lacked. `matched` is
    the result of matching, where the recipe begins with that."""

    run: Path
    method: str
    recipe: str
    classes: tuple[str, ...]
    trained: bool
    seconds: float
    data_share: float
    added: tuple[str, ...]
    matched: MatchResult | None = None


def train_classifier(
    source: StrPath | Dataset | Sequence[StrPath | Dataset],
    target: StrPath | None = None,
    out: StrPath | None = None,
    *,
    method: str | None = None,
    recipe: StrPath | None = None,
    mix: str | None = None,
    settings: Mapping[str, Any] | None = None,
    synth: StrPath | None = None,
    hands: StrPath | None = None,
    backgrounds: StrPath | None = None,
    allow_imports: Sequence[str] = (),
    classes: Sequence[str] = (),
    start_from: StrPath | None = None,
    runs: StrPath = "runs",
    seed: int = 0,
    device: str | None = None,
    workers: int | None = None,
    say: Callable[[str], None] = lambda _: None,
    progress: Progress | None = None,
) -> TrainResult:
    """Train a classifier on labelled images, and adapt it to unlabelled ones. The same call resumes an interrupted run.

    Args:
        source: Labelled folders, lists or datasets. Packshots may also be files that are named for their products.
        target: What the cameras see. Of a whole split, `train` is used.
        out: The run's folder. The default is `<runs>/<method>`, numbered where that holds another run.
        method: Such as "source-only", "supervised", "sdat", "sdat-nvc" or "dcc". The default is the recipe's.
        recipe: A shipped recipe's name, or a TOML file. The default depends on what the source is, and on whether
            there is a target.
        mix: The levels to train on, such as "O+E+M". A synthesis recipe's file can stand for a level.
        settings: Changes to the recipe by dotted keys, such as `{"training.steps": 300}`.
        synth: A folder of levels. Those that are up to date are read; others are synthesised on the fly. With no
            `mix`, the source's levels there take the place of the recipe's.
        hands: The hands for levels that are synthesised on the fly.
        backgrounds: Photos on which to set scenes. The default is generated backgrounds.
        allow_imports: The modules from which the steps that the mix's recipes name may be imported.
        classes: Class names that are to have the first ids, as from a project's product list.
        start_from: A run whose weights, ids and recipe to begin with. Where products are added to it, the schedule
            is shorter.
        runs: The folder in which to name the run, where there is no `out`.
        seed: Decides everything that is random.
        device: "cpu", "cuda" or "cuda:N". The default is a GPU if there is one.
        workers: The number of processes that load batches. The default is none on a CPU.
        say: Receives messages on how the job is going.
        progress: Receives the number of items done, and their total.

    Returns:
        The run's folder and classes, with notes. Images that cannot be read are among its problems.

    Raises:
        RetailkitError: A setting is wrong, the initial weights cannot be downloaded, `out` holds another run, or
            training diverged.

    Examples:
        >>> run = train_classifier("photos", out="run", method="source-only", recipe="demo").run
        >>> model = retailkit.adapt.export_run(run, "model.onnx").model
        >>> retailkit.predict.open_model(model)("catalogue/tea.png").label
        'tea'
    """
    began = time.monotonic()
    sources = [source] if isinstance(source, str | os.PathLike | Dataset) else list(source)
    if not sources or seed < 0:
        raise RetailkitError("expected at least one source, and a seed from 0")
    datasets = [open_input(each) for each in sources]
    where, earlier = choose_device(device), Path(start_from) if start_from else None
    given = {key: value for key, value in {"method": method, "mix": mix}.items() if value is not None}
    levels = levels_made(Path(synth), datasets[0].root) if synth else None
    situation = Situation(datasets[0], target is not None, levels, where.type == "cuda", earlier)
    chosen, notes = choose_recipe(recipe, {**(settings or {}), **given}, situation)
    kind = METHODS[chosen.method]
    target = _target_of(chosen, target, notes)
    with ExitStack() as stack:
        stack.enter_context(process_group(where))
        context = DeviceContext(str(where), chosen.precision)
        if min(chosen.training.batch, chosen.warm_up.batch) < 2 * context.world_size:
            raise RetailkitError(f"{context.world_size} processes need batches of {2 * context.world_size} or more")
        if context.rank:
            say, progress = lambda _: None, None
        matched = None
        if chosen.match and target:
            catalogue = datasets[0].root if isinstance(sources[0], Dataset) else Path(sources[0])
            if context.rank == 0:
                folder = matches_folder(catalogue, target, Path(out) if out else None, Path(runs))
                matched = match_target(catalogue, target, folder, classes, say, progress)
            matched = context.broadcast_object(matched)
            notes += matching_notes(matched)
        stack.enter_context(single_threaded())
        stack.enter_context(torch.random.fork_rng([where] if where.type == "cuda" else []))
        stack.enter_context(explaining_memory())
        side_px = round(chosen.images.size_px / chosen.images.centre_crop)
        inputs = read_inputs(
            datasets,
            _matches(matched.folder, sources[0]) if matched else None,
            open_input(target) if target and kind.uses_target else None,
            Synthesis(
                chosen.mix or "O", chosen.scenes, Path(synth) if synth else None, hands, backgrounds, allow_imports
            ),
            ImageLoader(side_px, chosen.cache_mb, None if workers is None else max(workers, 1), progress),
            target_labels=kind.uses_target_labels,
            first_classes=[*(read_run(earlier)["classes"] if earlier else ()), *classes],
        )
        if matched and target:
            inputs.problems += further_problems(matched, target, inputs.problems)
        arguments: dict[str, Any] = {
            "source": [each if isinstance(each, Dataset) else Path(each) for each in sources],
            "target": target,
            "method": chosen.method,
            "recipe": (own_recipe_file(recipe) or recipe) if recipe else None if earlier else chosen.name,
            "settings": dict(settings or {}),
            "synth": synth and Path(synth),
            "hands": hands and Path(hands),
            "backgrounds": backgrounds and Path(backgrounds),
            "classes": list(classes),
            "start_from": earlier,
            "seed": seed,
        }
        base_recipe = chosen.model_dump(mode="json")
        chosen = grown(chosen, len(set(inputs.source.labels.tolist())), settings or {})
        new = new_products(inputs, earlier) if earlier else []
        added = tuple(inputs.classes[number] for number in new)
        if new:
            chosen = shortened(chosen, settings or {})
            notes.append(f"Adding {first_few(added)} to {earlier}, on a shorter schedule")
        record = describe_run(chosen, inputs, seed, earlier) | {"base_recipe": base_recipe}
        run = context.broadcast_object(Path(out) if out else free_run(Path(runs), record))
        finished, provenance = (
            claim_run(run, record),
            run_record(run, arguments, chosen, inputs, matched.folder if matched else None),
        )
        if finished is None:
            torch.manual_seed(seed)
            network = _first_network(chosen, inputs, context, run, earlier)
            if context.rank == 0:
                stack.enter_context(locked(run))
                claim_run(run, record)  # another may have been written while the weights were fetched
                provenance.save()
            folders = [each.root if isinstance(each, Dataset) else Path(each) for each in sources]
            folders += [matched.folder] if matched else []
            record |= {"sources": [relative_path(folder, run) for folder in folders], "retailkit": __version__}
            record |= {"target": target and relative_path(target, run), "device": f"{where.type} {context.precision}"}
            record |= _product_details(datasets, inputs.classes)
            if not network.backbone.can_freeze and (chosen.warm_up.frozen or chosen.training.frozen):
                notes.append(f"{chosen.network.backbone} cannot be cut into stages, so no layer is frozen")
            for note in *notes, *inputs.notes:
                say(f"{note}.")
            how = f"with the recipe {chosen.name} and the mix {chosen.mix or 'O'}"
            say(f"Training {run} {how}, on {where}: {_amounts(inputs)}")
            if earlier and new:
                inputs = for_adding(inputs, new, chosen.adding, earlier, str(where))
            loaders = _loaders(workers, context)
            setup = Setup(network, chosen, chosen.training, inputs.source, inputs.target, (seed,), loaders)
            setup = scheduled(setup, run, record, settings or {}, time.monotonic() - began, notes, say)
            notes += _train(setup, run, record, earlier, say, progress)
        if context.rank == 0:
            (run / CHECKPOINT).unlink(missing_ok=True)
            provenance.finish()
    timing: dict[str, Any] = finished or record
    seconds, data_s = timing.get("seconds", 0.0), timing.get("data_s", 0.0)
    return TrainResult(
        run=run,
        method=chosen.method,
        recipe=chosen.name,
        classes=inputs.classes,
        trained=finished is None,
        seconds=seconds,
        data_share=data_s / (seconds or 1),
        notes=(*inputs.notes, *notes),
        problems=tuple(inputs.problems),
        added=added,
        matched=matched,
    )


def _matches(folder: Path, catalogue: StrPath | Dataset) -> Dataset:
    """Matching reads the catalogue's whole folder, of which a filtered dataset may have only some products."""
    matches = Dataset.open(folder)
    if not isinstance(catalogue, Dataset):
        return matches
    products = {sample.label for sample in as_catalogue(catalogue)}
    return matches.filter(lambda sample: sample.label in products)


def _target_of(recipe: TrainingRecipe, target: StrPath | None, notes: list[str]) -> Path | None:
    """The folder to learn from, where the recipe uses one."""
    if not (recipe.match or METHODS[recipe.method].uses_target):
        return None
    if target is None:
        needing = f"the recipe {recipe.name}" if recipe.match else recipe.method
        raise RetailkitError(
            f"{needing} needs target images, which in a project `retailkit split` makes; "
            "give `target`, or `method='source-only'`"
        )
    train = part_of_split(Path(target), "train")
    if train != Path(target):
        notes.append(f"{target} is a split, so only {train} is learnt from")
    return train


def _product_details(datasets: Sequence[Dataset], classes: Sequence[str]) -> dict[str, list[str | None]]:
    """The `barcodes` and `categories` of the classes, where any is known."""
    details = ProductDetails(datasets[0].root, (sample for dataset in datasets for sample in dataset))
    lists = {"barcodes": "barcode", "categories": "category"}
    found = {key: [details.of(name).get(field) for name in classes] for key, field in lists.items()}
    return {key: values for key, values in found.items() if any(values)}


def _train(
    setup: Setup,
    run: Path,
    record: dict[str, Any],
    earlier: Path | None,
    say: Callable[[str], None],
    progress: Progress | None,
) -> list[str]:
    """Train, and keep `run.json` true to how it stands. Returns the method's notes."""
    first = setup.network.context.rank == 0
    if first:
        run_format(RUN).write(run / RUN, record | {"state": "unfinished"})
        items = [item for item in (*setup.source.items, *setup.target.items) if not item.guessed]
        labelled, unlabelled = ([i.photo.sample for i in items if (i.label >= 0) == known] for known in (True, False))
        write_seen(run, labelled, unlabelled, earlier)
    before = sum(read_run(earlier)["recipe"][phase]["steps"] for phase in ("warm_up", "training")) if earlier else 0
    trainer = Trainer(setup, run, before, say, progress)
    try:
        trainer.train()
    except TrainingFailed as error:
        if first:
            run_format(RUN).write(run / RUN, record | {"state": "stopped", "cause": str(error)})
        kept = "The last healthy checkpoint is kept" if (run / CHECKPOINT).is_file() else "No step was worth keeping"
        remedy = "lower training.lr or nvc.weight, or raise nvc.temperature"
        raise FileError(run, f"{error}. {kept}. For another run, {remedy}") from error
    record |= {"seconds": round(trainer.position.seconds, 2), "data_s": round(trainer.position.data_s, 2)}
    if first:
        run_format(RUN).write(run / RUN, record | {"state": "finished"})
    if trainer.discriminant and (pairs := trainer.discriminant.confusable(range(len(names := record["classes"])))):
        alike = first_few([f"{names[one]} and {names[other]}" for one, other in pairs])
        trainer.notes.append(f"These products look the most alike to the model, so record and test them first: {alike}")
    for note in trainer.notes:
        say(f"{note}.")
    return trainer.notes


def _first_network(
    recipe: TrainingRecipe, inputs: Inputs, context: DeviceContext, run: Path, earlier: Path | None
) -> Network:
    rectified, empty = METHODS[recipe.method].rectified_features, bool(earlier) or (run / CHECKPOINT).is_file()
    network = build_network(recipe, len(inputs.classes), context, rectified=rectified, empty=empty)
    network.silence(set(range(len(inputs.classes))) - {*inputs.source.labels.tolist(), *inputs.target.labels.tolist()})
    if earlier:
        try:
            network.load_from_earlier_run(read_weights(earlier))
        except RuntimeError as error:
            raise FileError(earlier, "has another network than this recipe; use the same [network] and size") from error
    return network


def _loaders(workers: int | None, context: DeviceContext) -> int:
    """On a CPU, processes that load images would only take the cores from training."""
    if sys.platform != "linux":
        return 0
    spare = min(12, len(os.sched_getaffinity(0)) // context.world_size - 1)
    return workers if workers is not None else max(spare, 0) if context.device.type == "cuda" else 0


def _amounts(inputs: Inputs) -> str:
    target = f" and {len(inputs.target):,} target" if len(inputs.target) else ""
    return f"{len(inputs.classes):,} products, {len(inputs.source):,} source{target} images"


def run_record(
    run: Path, arguments: dict[str, Any], recipe: TrainingRecipe, inputs: Inputs, matched: Path | None
) -> Provenance:
    """`arguments` are those of `train_classifier`, with paths as `Path`s and `source` as a list."""
    sources, target, earlier = arguments["source"], arguments["target"], arguments["start_from"]
    mix = [Path(name) if is_recipe_file(name) else name for name in mix_names(recipe.mix or "O")]
    named = recipe.network.weights
    weights = named if named in ("pretrained", "random") else Path(named)
    files = [arguments["recipe"], *mix, weights_file(earlier) if earlier else weights]
    files += sorted({file for item in inputs.source.items if item.synthesiser for file in item.synthesiser.code_files})
    # A `Dataset` may be any selection of a folder's images, which no later job can repeat.
    folders = [each for each in sources if isinstance(each, Path)]
    labelled = [
        *folders,
        *([matched] if matched else []),
        *([target] if METHODS[recipe.method].uses_target_labels else []),
    ]
    others = [target, *inputs.levels_read, arguments["hands"] if inputs.uses_hands else None]
    others.append(arguments["backgrounds"] if inputs.uses_backgrounds else None)
    read = [dataset_input(folder, LABELLED, run) for folder in labelled]
    read += [dataset_input(folder, ["images"], run) for folder in others if folder and folder not in labelled]
    read += [file_input(file) for file in files if isinstance(file, Path)]
    if len(folders) < len(sources):
        return ADAPT.record(run, None, further=read)
    arguments = arguments | {"source": folders, "mix": mix}
    arguments["settings"] = {**arguments["settings"], "network.weights": weights}
    unused = [] if inputs.uses_hands else ["hands"]
    return (CATALOGUE if recipe.match else ADAPT).record(run, arguments, unused=unused, further=read)
