"""Decides whether a folder holds this very run, to be resumed, or another, to be left alone."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from retailkit._core.hashing import file_hash
from retailkit._core.paths import free_name
from retailkit._core.provenance import changed_settings
from retailkit.adapt.data.inputs import Inputs
from retailkit.adapt.recipe import TrainingRecipe
from retailkit.adapt.recipe_files import recipe_of_run
from retailkit.errors import FileError
from retailkit.project.runs import MODEL, RUN, read_run, weights_file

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
