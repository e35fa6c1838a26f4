"""Keeps the first pass's findings, so that a stopped job goes on and a repeated one looks only at new images."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from retailkit.errors import Problem
from retailkit.match.catalogue import Catalogue
from retailkit.match.search import Candidate, Searcher, SearchResult
from retailkit.parallel.map import Progress, Workers, map_batches
from retailkit.store.atomic import write_atomic
from retailkit.store.hashing import file_hash
from retailkit.store.records import json_line

_CACHE = ".retailkit-findings.jsonl"
_VERSION = 2
"""To be raised when the first pass finds other things; an older cache is then dropped."""


def find_all(
    catalogue: Catalogue, paths: Sequence[Path], folder: Path, workers: Workers, progress: Progress | None
) -> list[SearchResult | Problem]:
    """`folder` holds the cache, and the caller holds its lock."""
    cache = folder / _CACHE
    header = json_line({"format": "retailkit-findings", "version": _VERSION, "catalogue": catalogue.digest})
    known = _read(cache, header)
    found: dict[Path, SearchResult | Problem] = {}
    found |= {path: known[digest] for path in (paths if known else ()) if (digest := file_hash(path)) in known}
    write_atomic(cache, header + b"".join(map(_line, found.values())))
    missing = [path for path in paths if path not in found]
    waiting = iter(missing)
    for batch in map_batches(Searcher(catalogue.references), missing, workers=workers, progress=progress):
        found |= {next(waiting): finding for finding in batch}
        with cache.open("ab") as stream:
            stream.write(b"".join(map(_line, batch)))
    return [found[path] for path in paths]


def _line(finding: SearchResult | Problem) -> bytes:
    return json_line(finding._asdict()) if isinstance(finding, SearchResult) else b""


def _read(cache: Path, header: bytes) -> dict[str | None, SearchResult]:
    data = cache.read_bytes() if cache.is_file() else b""
    known: dict[str | None, SearchResult] = {}
    for line in data.splitlines()[1:] if data.startswith(header) else ():
        with suppress(ValueError, KeyError, TypeError):
            entry = json.loads(line)
            candidates = [Candidate(*candidate) for candidate in entry["candidates"]]
            known[entry["hash"]] = SearchResult(entry["hash"], tuple(entry["size_wh"]), candidates)
    return known
