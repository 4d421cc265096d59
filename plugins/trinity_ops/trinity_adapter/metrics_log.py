"""The metrics of a training run as it goes: one JSON line for each call of Trinity's monitor."""

import json
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from trinity_ops.base.files import write_atomically
from trinity_ops.records.training import ROLES, TrainingMetrics
from trinity_ops.trinity_adapter.events import MetricsLogged


class MetricsLog:
    """The trainer and the explorer have a file each, because appends from two nodes can overwrite each other on NFS."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._bytes_read = dict.fromkeys(ROLES, 0)

    def append(self, role: str, step: int, values: Mapping[str, Any]) -> None:
        numbers = {name: number for name, value in values.items() if (number := _as_number(value)) is not None}
        self._folder.mkdir(parents=True, exist_ok=True)
        with self._file(role).open("a", encoding="utf-8") as file:  # closing it shows the line to other nodes
            file.write(_line(step, numbers))

    def new_events(self) -> Iterator[MetricsLogged]:
        """Yield the whole lines that were appended since the last call."""
        for role in ROLES:
            with suppress(FileNotFoundError), self._file(role).open("rb") as file:
                file.seek(self._bytes_read[role])
                for line in file:
                    if line.endswith(b"\n"):
                        self._bytes_read[role] += len(line)
                        yield MetricsLogged(role, **json.loads(line))

    def read(self) -> TrainingMetrics:
        metrics = TrainingMetrics()
        for event in MetricsLog(self._folder).new_events():
            by_step = getattr(metrics, event.role)
            by_step.setdefault(event.step, {}).update(event.values)
        return metrics

    def version(self) -> list[tuple[int, int]]:
        """Return something that changes whenever the log does."""
        states = [file.stat() for file in map(self._file, ROLES) if file.exists()]
        return [(state.st_size, state.st_mtime_ns) for state in states]

    def replace_with(self, metrics: TrainingMetrics) -> None:
        for role in ROLES:
            lines = (_line(step, values) for step, values in getattr(metrics, role).items())
            write_atomically(self._file(role), "".join(lines))

    def _file(self, role: str) -> Path:
        return self._folder / f"{role}.jsonl"


def _line(step: int, values: Mapping[str, float]) -> str:
    return json.dumps({"step": int(step), "values": values}) + "\n"


def _as_number(value: Any) -> float | None:
    """Return a metric to six digits, or None if it is no single number. Counts stay exact."""
    with suppress(AttributeError, RuntimeError, ValueError):
        value = value.item()  # of a tensor or a NumPy scalar
    if isinstance(value, int):
        return int(value)
    return float(f"{value:.6g}") if isinstance(value, float) else None
