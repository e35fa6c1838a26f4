"""A run's learning curves: `metrics.jsonl`, and the same for TensorBoard."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from retailkit.project.runs import METRICS, TENSORBOARD, VERSION
from retailkit.store.atomic import write_atomic
from retailkit.store.records import json_line, require_version


def read_metrics(run: Path) -> list[dict[str, Any]]:
    """Each row has `step`, `phase` and means since the row before. A torn line is passed over."""
    rows = []
    for line in (run / METRICS).read_bytes().splitlines() if (run / METRICS).is_file() else ():
        with suppress(ValueError):
            rows.append(json.loads(line))
    if rows:
        require_version(run / METRICS, rows[0].get("version"), VERSION)
    return rows[1:]


class MetricsLog:
    """Rows after `step` are dropped from both forms, since a resumed run makes them again."""

    def __init__(self, run: Path, step: int) -> None:
        from torch.utils.tensorboard import SummaryWriter

        self._path = run / METRICS
        kept = [row for row in read_metrics(run) if row["step"] <= step]
        write_atomic(self._path, b"".join(map(json_line, [{"format": "retailkit-metrics", "version": VERSION}, *kept])))
        for old in (run / TENSORBOARD).glob("events.out.tfevents.*.retailkit"):
            old.unlink()
        self._board = SummaryWriter(str(run / TENSORBOARD), flush_secs=10, filename_suffix=".retailkit")
        for row in kept:
            self._show(row)

    def add(self, row: dict[str, Any]) -> None:
        with self._path.open("ab") as stream:
            stream.write(json_line(row))
        self._show(row)

    def close(self) -> None:
        self._board.close()

    def _show(self, row: dict[str, Any]) -> None:
        for name, value in row.items():
            if name not in ("step", "phase"):
                self._board.add_scalar(name, value, row["step"])
