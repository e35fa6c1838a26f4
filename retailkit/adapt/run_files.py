"""safetensors files with a JSON note, written whole or not at all."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from retailkit._core.hashing import file_hash
from retailkit._core.paths import free_name
from retailkit._core.provenance import changed_settings
from retailkit._core.records import json_line, require_version
from retailkit._core.writing import append, write_atomic
from retailkit.adapt.inputs import Inputs
from retailkit.adapt.recipe import TrainingRecipe
from retailkit.adapt.recipe_files import recipe_of_run
from retailkit.data.sample import Sample
from retailkit.errors import FileError
from retailkit.measure.takes import group_keys
from retailkit.project.runs import METRICS, MODEL, RUN, SEEN, TENSORBOARD, read_run, read_seen, run_format, weights_file

VERSION = 1


def write_tensors(path: Path, parts: Mapping[str, Mapping[str, Tensor]], note: Mapping[str, Any]) -> None:
    """Each tensor is stored as `<part>.<name>`."""
    flat = {
        f"{part}.{name}": t.detach().cpu().contiguous() for part, named in parts.items() for name, t in named.items()
    }
    write_atomic(path, save(flat, {"retailkit": json.dumps({"version": VERSION, **note})}))


def read_tensors(path: Path) -> tuple[dict[str, dict[str, Tensor]], dict[str, Any]]:
    parts: dict[str, dict[str, Tensor]] = {}
    try:
        with safe_open(path, "pt") as file:
            note = json.loads(file.metadata()["retailkit"])
            require_version(path, note.pop("version", None), VERSION)
            for key in file.keys():  # noqa: SIM118 (it is no dict)
                part, _, name = key.partition(".")
                parts.setdefault(part, {})[name] = file.get_tensor(key).clone()
    except (SafetensorError, OSError, ValueError, KeyError, TypeError) as error:
        raise FileError(path, f"is damaged or not retailkit's ({error}); copy it again, or train again") from error
    return parts, note


@dataclass(frozen=True)
class Seen:
    """Counts of scored images. Each counts once, under the first that holds. A synthetic image counts as its origin."""

    with_labels: int = 0
    without_labels: int = 0
    same_take: int = 0


def write_seen(run: Path, labelled: Iterable[Sample], unlabelled: Iterable[Sample], earlier: Path | None) -> None:
    """`earlier` is the run from whose weights this one starts."""
    before = read_seen(earlier) if earlier else {}
    kinds = {"with_labels": labelled, "without_labels": unlabelled}
    marks = {kind: {key for sample in samples for key in group_keys(sample)} for kind, samples in kinds.items()}
    run_format(SEEN).write(run / SEEN, {kind: sorted(marks[kind] | before.get(kind, set())) for kind in kinds})


def count_seen(run: Path, samples: Sequence[Sample]) -> Seen:
    marks = read_seen(run)
    counts = dict.fromkeys((*marks, "same_take"), 0)
    for sample in samples:
        own = set(group_keys(sample))
        images = {key for key in own if not key.startswith("take ")}
        found = [kind for kind, known in marks.items() if not images.isdisjoint(known)]
        if found or any(not own.isdisjoint(known) for known in marks.values()):
            counts[found[0] if found else "same_take"] += 1
    return Seen(**counts)


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Each row has `step`, `phase` and means since the row before. A torn line is ignored."""
    return list(run_format(METRICS).read_lines(run / METRICS, json.loads)) if (run / METRICS).is_file() else []


class MetricsLog:
    """Rows after `step` are dropped from both forms, since a resumed run makes them again."""

    def __init__(self, run: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._path = run / METRICS
        kept = [row for row in read_metrics(run) if row["step"] <= step]
        run_format(METRICS).write_lines(self._path, {}, map(json_line, kept))
        for old in (run / TENSORBOARD).glob("events.out.tfevents.*.retailkit"):
            old.unlink()
        self._board = SummaryWriter(str(run / TENSORBOARD), flush_secs=10, filename_suffix=".retailkit")
        for row in kept:
            self._show(row)

    def add(self, row: dict[str, Any]) -> None:
        append(self._path, json_line(row))
        self._show(row)

    def close(self) -> None:
        self._board.close()

    def _show(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if name not in ("step", "phase"):
                self._board.add_scalar(name, value, row["step"])


_MAY_CHANGE = ("name", "match", "products", "checkpoint_s", "cache_mb", "network.weights")
"""Settings that may change when a run resumes. A file of weights may move: its hash is what counts."""


def describe_run(recipe: TrainingRecipe, inputs: Inputs, seed: int, earlier: Path | None) -> dict[str, Any]:
    """All that decides a run's result."""
    start = weights_file(earlier) if earlier else recipe.network.weights
    data = {"source": inputs.source.fingerprint(), "target": inputs.target.fingerprint()}
    data["start"] = str(start if start in ("pretrained", "random", None) else file_hash(start or ""))
    return {"recipe": recipe.model_dump(mode="json"), "seed": seed, "classes": list(inputs.classes), "data": data}


def _difference(run: Path, record: Mapping[str, Any]) -> str | None:
    """How the run in a folder differs from the one that is wanted."""
    there = read_run(run)
    for key, (old, _) in changed_settings(recipe_of_run(run).model_dump(mode="json"), record["recipe"]).items():
        if key not in _MAY_CHANGE:
            return f"another {key} ({old})"
    names = {"seed": "another seed", "classes": "other products", "data": "other images or first weights"}
    return next((name for key, name in names.items() if there[key] != record[key]), None)


def _in_the_way(run: Path, record: Mapping[str, Any]) -> str | None:
    if (run / RUN).is_file():
        difference = _difference(run, record)
        return f"holds a run with {difference}" if difference and weights_file(run) else None
    if run.is_file() or any(not path.name.startswith(".") for path in run.glob("*")):
        return "is in use, and is not a run"
    return None


def free_run(runs: Path, record: Mapping[str, Any]) -> Path:
    return free_name(runs, record["recipe"]["method"], "", lambda run: not _in_the_way(run, record))


def claim_run(run: Path, record: Mapping[str, Any]) -> dict[str, Any] | None:
    """Refuse a folder that holds something else. Returns its record where this very run is finished there."""
    if cause := _in_the_way(run, record):
        raise FileError(run, f"{cause}; choose another folder as `out`")
    there = read_run(run) if (run / MODEL).is_file() else None
    return there if there and there["state"] == "finished" else None
