"""Records for outputs from before 0.3, which have none. Each is inferred from what the output itself stores.

Settings that were not stored have their defaults. The first `build` that remakes an output gives it a true record.
"""

from pathlib import Path

from retailkit.data.dataset import (
    Dataset,
    apply_decisions,
    as_catalogue,
    open_reviewed,
    open_unreviewed,
    open_with_decisions,
)
from retailkit.data.fingerprint import file_input, inferred_input
from retailkit.data.manifest import MANIFEST, made_by, read_header
from retailkit.data.sample import Sample
from retailkit.project.runs import CALIBRATION, MODEL, is_classifier_run, read_run, read_seen
from retailkit.split.layouts import datasets_in
from retailkit.split.state import GONE, REJECTED, Entry, read_state
from retailkit.store.hashing import file_hash
from retailkit.store.paths import class_folder, sibling_path
from retailkit.store.provenance import Input, Provenance
from retailkit.synth.provenance import read_level_record


def inferred_records(folder: Path) -> list[Provenance]:
    stage, source = made_by(folder)
    if stage == "synth":
        return [read_level_record(folder)]
    if stage in ("split", "match") and source and source.exists():
        return _split(folder, source) if stage == "split" else _match(folder, source)
    return _run(folder) if is_classifier_run(folder) else []


def _split(folder: Path, source: Path) -> list[Provenance]:
    if (state := read_state(folder)) is None:
        return []
    entries = {entry.hash: entry for entry in state.entries if entry.removed not in (REJECTED, GONE)}
    crops = open_reviewed(source, folder, packed=True, hashed=True).filter(lambda sample: sample.label)
    placed = {entry.hash for entry in state.entries if entry.placed}
    unchanged = placed <= {crop.hash for crop in crops} and all(_agree(c, entries.get(c.hash or "")) for c in crops)
    arguments = {"folder": source} if state.layout == "plain" else None  # its photos' folders were not stored
    inputs = [inferred_input(source, folder, unchanged)]
    return [Provenance(folder, "split", arguments, inputs, datasets_in(folder), finished=True)]


def _agree(crop: Sample, entry: Entry | None) -> bool:
    label = class_folder(crop.label or "")
    return entry is not None and entry.label == label and crop.review.difficulty in (None, entry.difficulty)


def _match(folder: Path, source: Path) -> list[Provenance]:
    if not (rest := sibling_path(folder, "unmatched")).is_dir():  # this is that folder
        return []
    matched, unmatched = open_unreviewed(folder), open_unreviewed(rest)
    labels, images = {s.hash: s.label for s in (*matched, *unmatched)}, open_reviewed(source, folder, hashed=True)
    obeyed = all(sample.review.label in (None, labels.get(sample.hash)) for sample in images)
    unchanged = obeyed and labels.keys() == {sample.hash for sample in images}
    lowest = min((sample.confidence or 1 for sample in matched), default=1)
    is_default = max((sample.confidence or 0 for sample in unmatched), default=0) < 0.5 <= lowest
    arguments = {"catalogue": folder / read_header(folder / MANIFEST)["catalogue"], "images": source}
    arguments["min_confidence"] = 0.5 if is_default else lowest
    inputs = [inferred_input(source, folder, unchanged)]
    if (catalogue := arguments["catalogue"]).exists():
        inputs.append(
            inferred_input(
                catalogue, folder, set(as_catalogue(Dataset.open(catalogue)).classes) <= set(matched.classes)
            )
        )
    return [Provenance(folder, "match", arguments, inputs, [folder], finished=True)]


def _run(run: Path) -> list[Provenance]:
    record, seen = read_run(run), set[str]().union(*read_seen(run).values())
    sources, target = [(run / path).resolve() for path in record["sources"]], record.get("target")
    target, inputs = target and (run / target).resolve(), []
    for folder in filter(Path.exists, filter(None, (*sources, target))):
        images, decisions = open_with_decisions(folder, packed=True)
        unchanged = all(sample.hash in seen for sample in apply_decisions(images, decisions))
        unchanged &= not any(decisions.of(Sample("", hash=found)).rejected for found in seen)
        inputs.append(inferred_input(folder, run, unchanged))
    matched = sources[-1].name.endswith("-matched") and len(sources) == 2
    arguments = {"source": sources[:1] if matched else sources, "target": target, "seed": record["seed"]}
    arguments |= {"recipe": "cpu", "settings": record["recipe"], "classes": record["classes"]}
    stage = "catalogue" if matched else "adapt"
    # Which run it started from, if any, was not stored.
    repeatable = record["data"].get("start") in (weights := record["recipe"]["network"]["weights"], file_hash(weights))
    records = [Provenance(run, stage, arguments if repeatable else None, inputs, finished=(run / MODEL).is_file())]
    if (model := run / "model.onnx").is_file() and (calibration := run / CALIBRATION).is_file():
        stale = calibration.stat().st_mtime > model.stat().st_mtime
        inputs = [Input(calibration, {"contents": "unknown"}) if stale else file_input(calibration)]
        records.append(Provenance(run, "export", {"run": run}, inputs, file=model.name, finished=True))
    return records
