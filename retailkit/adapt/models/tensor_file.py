"""safetensors files with a JSON note, written whole or not at all."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from retailkit._core.records import require_version
from retailkit._core.writing import write_atomic
from retailkit.errors import FileError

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
