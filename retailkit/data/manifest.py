"""The list of a folder's files: `manifest.jsonl` in a dataset, and a hidden ledger in other outputs."""

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from retailkit._core.paths import LEDGER as LEDGER
from retailkit._core.private_paths import revealed
from retailkit._core.records import RecordFormat
from retailkit.data.sample import Sample

MANIFEST = "manifest.jsonl"
MANIFEST_FORMAT = RecordFormat("manifest", "move it away or choose another folder")
_WITH_CUT_OUTS = MANIFEST_FORMAT._replace(version=2)
read_header = _WITH_CUT_OUTS.read_header


def manifest_format(header: Mapping[str, object]) -> RecordFormat:
    """Release 0.3 would replay scenes with its own cut-outs, so they get a version that it refuses."""
    return _WITH_CUT_OUTS if "cut_outs" in header else MANIFEST_FORMAT


def read_lines(path: Path) -> Iterator[tuple[Sample, bytes]]:
    """Each file's line, parsed and raw. Of two lines for one file the later holds."""
    return _WITH_CUT_OUTS.read_lines(path, lambda line: (Sample.from_line(line), line.rstrip() + b"\n"))


def made_by(folder: Path) -> tuple[str | None, Path | None]:
    """The stage that wrote a folder, and the folder that it read, as far as they are known."""
    for path in folder / MANIFEST, folder / LEDGER:
        if os.path.isfile(path):
            header = read_header(path)
            source = header.get("source")
            return header.get("stage"), (folder / revealed(source)).resolve() if isinstance(source, str) else None
    return None, None
