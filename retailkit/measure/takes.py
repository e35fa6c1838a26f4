"""Which frames come from one take, by their manifest or else by their names."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

_SAME_TAKE_S = 10
_TIME = re.compile(r"(?<!\d)(20\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)\D?(\d\d)")
_CAMERA = re.compile(r"(?<![a-z])(cam(era)?[-_ ]?(\d+|[a-z])|left|right|cent(re|er)|middle)(?![a-z])")
_FRAME_NUMBER = re.compile(r"[\W_]*(\d+(\.\d+)?)\W*$")


def group_by_take(files: Sequence[str], fields: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """The files of each take, in order of time. `fields` holds the manifest lines that there are.

    With no line, names that hold dates and times are of one take while they follow within ten seconds. Other names are
    of one take where they differ only by a final number and a camera's name.
    """
    takes: dict[str, list[tuple[float, str]]] = defaultdict(list)
    timed = []
    for file in files:
        known, name = fields.get(file, {}), file.rpartition(".")[0].lower()
        if known.get("take") is not None:
            time = known.get("time")
            takes[f"take {known['take']}"].append((time if isinstance(time, int | float) else 0, file))
        elif (seconds := _time_in(name)) is not None:
            timed.append((seconds, file))
        else:
            name = _CAMERA.sub("", name)
            number = _FRAME_NUMBER.search(name)
            takes[f"name {name[: number.start()] if number else name}"].append(
                (float(number[1]) if number else 0, file)
            )
    start = last = float("-inf")
    for seconds, file in sorted(timed):
        start, last = start if seconds - last <= _SAME_TAKE_S else seconds, seconds
        takes[f"time {start}"].append((seconds, file))
    return sorted([file for _, file in sorted(take)] for take in takes.values())


def _time_in(name: str) -> float | None:
    match = _TIME.search(name)
    try:
        return (
            (datetime.strptime("".join(match.groups()), "%Y%m%d%H%M%S") - datetime.min).total_seconds()
            if match
            else None
        )
    except ValueError:
        return None
