"""`train_classifier`: the one way from datasets and a recipe to a run."""

import os
import sys
import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from retailkit import __version__
from retailkit._core.devices import choose_device
from retailkit._core.hashing import file_hash
from retailkit._core.messages import logger, messages_to
from retailkit._core.opencv import single_threaded
from retailkit._core.paths import free_name, relative_path, sibling_path
from retailkit._core.provenance import Provenance
from retailkit._core.types import StrPath
from retailkit._core.writing import locked
from retailkit.adapt.device import DeviceContext, is_main_process, process_group
from retailkit.adapt.inputs import TrainingData, is_recipe_file
from retailkit.adapt.methods import METHODS
from retailkit.adapt.methods.method import Setup
from retailkit.adapt.network import Network, build_network, learnt_classes
from retailkit.adapt.recipes import choose_recipe, own_recipe_file
from retailkit.adapt.run_files import claim_run, free_run, read_weights, write_seen
from retailkit.adapt.schedule import fit_to_machine, grown, shortened
from retailkit.adapt.settings import NAMED_WEIGHTS, TrainingOptions
from retailkit.adapt.trained import open_run
from retailkit.adapt.trainer import Trainer
from retailkit.data.dataset import DatasetLike, StageInput
from retailkit.data.manifest import MANIFEST, read_header
from retailkit.data.opening import open_input, open_part, path_of
from retailkit.data.results import Result
from retailkit.errors import FileError, RetailkitError, first_few
from retailkit.match import MatchResult, match_images
from retailkit.project.details import ProductDetails
from retailkit.project.inputs import IMAGES, LABELLED, dataset_input, file_input, learnt_input
from retailkit.project.published import versions_read
from retailkit.project.runs import ADAPT, CATALOGUE, CHECKPOINT, read_run, read_seen, weights_file
from retailkit.synth.recipe import mix_levels

_MOST_WORKERS = 12  # processes that load batches for one GPU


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
    source: DatasetLike | Sequence[DatasetLike],
    target: DatasetLike | None = None,
    out: StrPath | None = None,
    **options: Any,
) -> TrainResult:
    """Train a classifier on labelled images, and adapt it to unlabelled ones. The same call resumes an interrupted run.

    Of a whole split, given as a source or as the target, only `train` is learnt from.

    Args:
        source: Labelled datasets, folders or lists. Packshots may also be files that are named for their products.
        target: What the cameras see.
        out: The run's folder. The default is `<runs>/<method>`, numbered where that holds another run.
        **options: Those of `TrainingOptions`, such as `method`, `recipe` and `settings`. None stands for the default.

    Returns:
        The run's folder and classes, with notes. Images that cannot be read are among its problems.

    Raises:
        RetailkitError: A setting is wrong, the initial weights cannot be downloaded, `out` holds another run, or
            training diverged.

    Examples:
        >>> brief = {"images.size_px": 32, "warm_up.steps": 40, "training.steps": 5}
        >>> run = train_classifier("photos", out="run", method="source-only", recipe="demo", settings=brief).run
        >>> model = retailkit.adapt.export_run(run, "model.onnx").model
        >>> retailkit.predict.open_model(model)("catalogue/tea.png").label
        'tea'
    """
    given = TrainingOptions(**{key: value for key, value in options.items() if value is not None})
    given = given if is_main_process() else replace(given, progress=None)
    sources = list(source) if isinstance(source, list | tuple) else [source]
    if not sources or given.seed < 0:
        raise RetailkitError("expected at least one source, and a seed from 0")
    try:
        with messages_to(given.say), process_group(choose_device(given.device)):
            return _TrainingJob(sources, target, Path(out) if out else None, given).finish()
    except torch.OutOfMemoryError as error:
        remedy = "lower the settings training.batch and warm_up.batch, or images.size_px"
        raise RetailkitError(f"the device ran out of memory; {remedy}") from error


class _TrainingJob:
    """Making one chooses the recipe, matches the target where that asks for it, and loads the images."""

    def __init__(
        self, sources: list[Any], target: DatasetLike | None, out: Path | None, options: TrainingOptions
    ) -> None:
        self.began = time.monotonic()
        self.out, self.options = out, options
        self.sources = [open_part(source, "train") for source in sources]
        has_gpu = choose_device(options.device).type == "cuda"
        recipe, self.notes = choose_recipe(options, self.sources[0], has_target=target is not None, has_gpu=has_gpu)
        self.base_recipe, self.method = recipe, METHODS[recipe.method]
        self.context = DeviceContext(options.device, recipe.precision)
        processes = self.context.world_size
        if min(recipe.training.batch, recipe.warm_up.batch) < 2 * processes:
            raise RetailkitError(f"{processes} processes need batches of {2 * processes} or more")

        self.target = self._open_target(target) if recipe.match or self.method.uses_target else None
        self.matched: MatchResult | None = self.context.on_main_process(self._match) if recipe.match else None
        if self.matched and self.matched.unseen:
            unseen = first_few(self.matched.unseen)
            self.notes.append(f"Matching found these in no image, so record and test them first: {unseen}")
        self.matches = open_input(self.matched.folder, required=False) if self.matched else None
        adapted_to = self.target if self.method.uses_target else None
        self.data = TrainingData(self.sources, self.matches, adapted_to, recipe, options)

        shown = set(self.data.source.labels.tolist())
        self.new = sorted(shown - set(learnt_classes(read_weights(options.earlier)))) if options.earlier else []
        self.added = tuple(self.data.classes[number] for number in self.new)
        self.recipe = grown(recipe, len(shown), options)
        if self.new:
            self.recipe = shortened(self.recipe, options)
            self.notes.append(f"Adding {first_few(self.added)} to {options.earlier}, on a shorter schedule")

    def finish(self) -> TrainResult:
        """Train or resume the run, unless it is finished already."""
        record = self._identity()
        run = self.context.on_main_process(lambda: self.out or free_run(Path(self.options.runs), record))
        is_finished, provenance = claim_run(run, record), self._provenance(run)
        gpus = [self.context.device] if self.context.device.type == "cuda" else []
        if not is_finished:
            with single_threaded(), torch.random.fork_rng(gpus):
                network = self._first_network(run)
                with locked(run) if self.context.is_main else nullcontext():
                    if self.context.is_main:
                        claim_run(run, record)  # another may have been written while the weights were fetched
                        provenance.save()
                    record = self._train(network, run, record | self._description(run))
        if self.context.is_main:
            (run / CHECKPOINT).unlink(missing_ok=True)
            provenance.finish()
        return self._result(run, read_run(run) if is_finished else record, trained=not is_finished)

    def _open_target(self, target: DatasetLike | None) -> StageInput:
        if target is None:
            needing = f"the recipe {self.base_recipe.name}" if self.base_recipe.match else self.base_recipe.method
            raise RetailkitError(
                f"{needing} needs target images, which in a project `retailkit split` makes; "
                "give `target`, or `method='source-only'`"
            )
        return open_part(target, "train")

    def _match(self) -> MatchResult:
        """The matches go beside the run. An ablation's runs, and those with no name yet, share those of the same
        catalogue and target."""
        catalogue, target, options = self.sources[0], self.target, self.options
        assert target

        def is_of_these(folder: Path) -> bool:
            header = read_header(folder / MANIFEST) if (folder / MANIFEST).is_file() else {}
            read = [(folder / str(header.get(key))).resolve() for key in ("catalogue", "source")]
            return read == [catalogue.root.resolve(), target.root.resolve()]

        if self.out and not self.base_recipe.varied:
            out = sibling_path(self.out, "matched")
        else:
            out = free_name(self.out.parent if self.out else Path(options.runs), "matched", "", is_of_these)
        logger.info(f"Matching {path_of(target)} against {path_of(catalogue)}")
        matched = match_images(catalogue, target, out, classes=options.classes, progress=options.progress)
        labelled = sum(image.label is not None for image in matched.images)
        logger.info(f"Labelled {labelled:,} of {len(matched.images):,} images, in {matched.folder}")
        return matched

    def _identity(self) -> dict[str, Any]:
        """The entries of `run.json` that decide the run's result."""
        start = str(weights_file(self.options.earlier)) if self.options.earlier else self.recipe.network.weights
        data = {"source": self.data.source.fingerprint(), "target": self.data.target.fingerprint()}
        data["start"] = start if start in NAMED_WEIGHTS else str(file_hash(start))
        recipe = self.recipe.model_dump(mode="json")
        return {"recipe": recipe, "seed": self.options.seed, "classes": list(self.data.classes), "data": data}

    def _description(self, run: Path) -> dict[str, Any]:
        """The other entries of `run.json`."""
        details = ProductDetails(self.sources[0].root, (sample for source in self.sources for sample in source))
        columns = {"barcodes": details.column("barcode", self.data.classes)}
        columns["categories"] = details.column("category", self.data.classes)
        versions = versions_read(path_of(each) for each in (*self.sources, self.target) if each)
        return {
            "versions": versions,
            "base_recipe": self.base_recipe.model_dump(mode="json"),
            "sources": [relative_path(path_of(dataset), run) for dataset in self._labelled_datasets()],
            "inputs": self.data.described(),
            "retailkit": __version__,
            "target": relative_path(path_of(self.target), run) if self.target else None,
            "device": f"{self.context.device.type} {self.context.precision}",
        } | {key: values for key, values in columns.items() if values}

    def _labelled_datasets(self) -> list[StageInput]:
        return self.sources if self.matches is None else [*self.sources, self.matches]

    def _provenance(self, run: Path) -> Provenance:
        """What `status` checks, and the arguments with which `build` trains again."""
        options, recipe = self.options, self.recipe
        named = own_recipe_file(options.recipe) or options.recipe if options.recipe else None
        mix = [Path(name) if is_recipe_file(name) else name for name in mix_levels(recipe.mix)]
        weights = recipe.network.weights if recipe.network.weights in NAMED_WEIGHTS else Path(recipe.network.weights)
        paths = {key: getattr(options, key) for key in ("synth", "hands", "backgrounds", "start_from")}
        arguments: dict[str, Any] = {key: Path(path) if path else None for key, path in paths.items()}
        arguments |= {"source": self.sources, "target": self.target, "method": recipe.method, "mix": mix}
        arguments |= {"classes": list(options.classes), "seed": options.seed}
        arguments["recipe"] = named if named or options.earlier else recipe.name
        arguments["settings"] = {**options.settings, "network.weights": weights}

        on_the_fly = {example.synthesiser for example in self.data.source.examples if example.synthesiser}
        uses_backgrounds = any(each.recipe.scene.enabled for each in on_the_fly)
        uses_hands = uses_backgrounds or any(each.recipe.uses_hands for each in on_the_fly)
        read = [learnt_input(each, LABELLED, run) for each in self._labelled_datasets() if each.opened_from]
        if self.target and self.target.opened_from:
            read.append(learnt_input(self.target, LABELLED if self.method.uses_target_labels else IMAGES, run))
        assets = options.hands if uses_hands else None, options.backgrounds if uses_backgrounds else None
        read += [learnt_input(folder, IMAGES, run) for folder in self.data.levels_read]
        read += [dataset_input(folder, IMAGES, run) for folder in assets if folder]
        files = [named, *mix, weights_file(options.earlier) if options.earlier else weights]
        files += sorted({file for each in on_the_fly for file in each.code_files})
        read += [file_input(file) for file in files if isinstance(file, Path)]
        stage = CATALOGUE if recipe.match else ADAPT
        return stage.record(run, arguments, unused=[] if uses_hands else ["hands"], further=read)

    def _first_network(self, run: Path) -> Network:
        earlier, data = self.options.earlier, self.data
        torch.manual_seed(self.options.seed)
        rectified, empty = self.method.rectified_features, bool(earlier) or (run / CHECKPOINT).is_file()
        network = build_network(self.recipe, len(data.classes), self.context, rectified=rectified, empty=empty)
        network.silence(set(range(len(data.classes))) - {*data.source.labels.tolist(), *data.target.labels.tolist()})
        if earlier:
            try:
                network.load_from_earlier_run(read_weights(earlier))
            except RuntimeError as error:
                cause = "has another network than this recipe; use the same [network] and size"
                raise FileError(earlier, cause) from error
        if not network.backbone.can_freeze and (self.recipe.warm_up.frozen or self.recipe.training.frozen):
            self.notes.append(f"{self.recipe.network.backbone} cannot be cut into stages, so no layer is frozen")
        return network

    def _train(self, network: Network, run: Path, record: dict[str, Any]) -> dict[str, Any]:
        """Returns the finished run's record."""
        options, recipe, data, earlier = self.options, self.recipe, self.data, self.options.earlier
        _log_notes([*self.notes, *data.notes])
        how = f"with the recipe {recipe.name} and the mix {recipe.mix or 'O'}, on {self.context.device}"
        amounts = f"{len(data.source):,} source" + (f" and {len(data.target):,} target" if data.target else "")
        logger.info(f"Training {run} {how}: {len(data.classes):,} products, {amounts} images")
        source = data.source
        if earlier and self.new:
            adapted_to = read_seen(earlier)["without_labels"]
            source = data.source_for_adding(self.new, open_run(earlier, options.device), adapted_to)
        setup = Setup(network, recipe, recipe.training, source, data.target, (options.seed,), self._workers())
        if self.context.on_main_process((run / CHECKPOINT).is_file):
            schedule, notes = read_run(run).get("schedule", {}), list[str]()
        else:
            schedule, notes = fit_to_machine(setup, options, spent_s=time.monotonic() - self.began)
        _log_notes(notes)
        record |= {"schedule": schedule} if schedule else {}
        trainer = Trainer(replace(setup, recipe=recipe.changed(schedule)), run, record, options)
        if self.context.is_main:  # after `run.json`, without which the folder would be taken for someone else's
            write_seen(run, [*data.source.examples, *data.target.examples], earlier)
        trainer.train()
        _log_notes(trainer.notes)
        self.notes += notes + trainer.notes
        return trainer.record

    def _workers(self) -> int:
        """On a CPU, one process makes the scenes, for which all threads would else wait."""
        if sys.platform != "linux":
            return 0
        if self.options.workers is not None:
            return self.options.workers
        spare = len(os.sched_getaffinity(0)) // self.context.world_size - 1
        if self.context.device.type == "cuda":
            return min(max(spare, 0), _MOST_WORKERS)
        return int(torch.get_num_threads() > 1 and any(example.is_scene for example in self.data.source.examples))

    def _result(self, run: Path, record: dict[str, Any], trained: bool) -> TrainResult:
        problems = list(self.data.problems)
        if self.matched and self.target:  # only matching knows of a packshot with too little print
            listed, root = {problem.file for problem in problems}, self.target.root
            problems += [p for p in self.matched.problems if listed.isdisjoint([p.file, str(root / p.file)])]
        seconds = record.get("seconds", 0.0)
        return TrainResult(
            run=run,
            method=self.recipe.method,
            recipe=self.recipe.name,
            classes=self.data.classes,
            trained=trained,
            seconds=seconds,
            data_share=record.get("data_s", 0.0) / (seconds or 1),
            added=self.added,
            matched=self.matched,
            notes=(*self.data.notes, *self.notes),
            problems=tuple(problems),
        )


def _log_notes(notes: Sequence[str]) -> None:
    for note in notes:
        logger.info(f"{note}.")
