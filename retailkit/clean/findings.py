"""What `clean` found, which is kept in the dataset so that the review page can show it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from pydantic import TypeAdapter

from retailkit._core.cache import Cache
from retailkit._core.paths import is_writable
from retailkit._core.records import RecordFormat, json_line

FINDINGS = ".retailkit-suspects.jsonl"
_FORMAT = RecordFormat("suspects", "delete it, and clean again")

Suspicion = Literal["label", "junk", "duplicate"]


@dataclass(frozen=True, slots=True)
class Finding:
    """One image.

    Attributes:
        suspect: What may be wrong with it, or None.
        score: From 0 to 1; suspects have 0.5 or more. It ranks images, and is no calibrated probability.
        suggested: The likelier label, for a suspect label or an image with none.
        reason: Why it is suspect, in words.
        original: The file that a duplicate repeats.
        guesses: The likeliest labels, the best first.
    """

    file: str
    label: str | None
    suspect: Suspicion | None = None
    score: float = 0.0
    suggested: str | None = None
    reason: str | None = None
    original: str | None = None
    guesses: tuple[str, ...] = ()


_STORED = TypeAdapter(tuple[str | None, Finding])


def save_findings(folder: Path, findings: dict[tuple[str, str | None], Finding]) -> None:
    """Those of a read-only dataset go to the cache."""
    pairs = (_STORED.dump_python((found, finding)) for (_, found), finding in findings.items())
    if is_writable(folder):
        _FORMAT.write_lines(folder / FINDINGS, {}, (json_line({"hash": found, **values}) for found, values in pairs))
    else:
        Cache("findings1", folder).put([(b"all", json.dumps(list(pairs)).encode())], keep=1)


def load_findings(folder: Path) -> dict[tuple[str, str | None], Finding]:
    """By file and content hash, so that none is shown for an image that has changed since."""
    cached = json.loads(Cache("findings1", folder).get([b"all"]).get(b"all", b"[]"))
    saved = _FORMAT.read_lines(folder / FINDINGS, _parse, appended=False) if (folder / FINDINGS).is_file() else ()
    pairs = [*map(_STORED.validate_python, cached), *saved]
    return {(finding.file, found): finding for found, finding in pairs}


def _parse(line: bytes) -> tuple[str | None, Finding]:
    values = dict(json.loads(line))
    return _STORED.validate_python((values.pop("hash", None), values))
