"""Keeps the names of the user's own folders out of the hidden records of an output that is made to be handed on.

Such a record has an alias in place of a telling path, and the user's cache folder has the path for each alias. Without
it, the input counts as moved.
"""

import json
import os
import re
from contextlib import suppress
from pathlib import Path

from retailkit._core.cache import user_folder
from retailkit._core.hashing import content_hash
from retailkit._core.paths import LEDGER, PROJECT_FILE
from retailkit._core.writing import write_atomic

HANDED_ON = "handed_on"
_ALIAS = re.compile(r"@([0-9a-f]{16,})/[^/]*")


def is_handed_on(folder: Path) -> bool:
    """Whether the folder's ledger says so."""
    with suppress(OSError, ValueError), (folder / LEDGER).open("rb") as stream:
        return HANDED_ON in json.loads(stream.readline())
    return False


def hidden(path: str, folder: Path) -> str:
    """A `path` from `folder`, or its alias if it names more than its last part and leaves the folder's project."""
    parts = path.split("/")
    names = [part for part in parts if part != ".."]
    common = folder.resolve().joinpath(*parts[: parts.count("..")]).resolve()
    in_project = not os.path.isabs(path) and any((each / PROJECT_FILE).is_file() for each in (common, *common.parents))
    if len(names) <= 1 or in_project:
        return path
    key = content_hash(os.fsencode(path))
    with suppress(OSError):
        user_folder("paths").mkdir(parents=True, exist_ok=True, mode=0o700)
        write_atomic(user_folder("paths") / key, os.fsencode(path))
    return f"@{key}/{names[-1]}"


def revealed(path: str) -> str:
    """The path for an alias that is known here. Anything else is returned as it is."""
    alias = _ALIAS.fullmatch(path)
    if alias:
        with suppress(OSError):
            return os.fsdecode((user_folder("paths") / alias[1]).read_bytes())
    return path
