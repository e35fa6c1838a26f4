"""A run's learning curves: `metrics.jsonl`, and the same for TensorBoard."""

import json
from pathlib import Path
from typing import Any

from retailkit._core.records import json_line
from retailkit._core.writing import append
from retailkit.project.runs import METRICS, TENSORBOARD, run_format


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
