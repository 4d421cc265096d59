"""A task that a file repeats is one task with several samples. That is how verl's users ask for avg@32."""

import json
from collections.abc import Iterable
from itertools import islice

from trinity_ops.base.readers.json_lines import Row

_NUMBERING = frozenset({"id", "idx", "index", "uid"})  # the copies of a task may differ in these


def task_key(row: Row) -> str:
    """Return a text that is equal for the copies of one task."""
    return json.dumps(_unnumbered(row) or row, sort_keys=True, default=str)


def copies_by_task(rows: Iterable[Row]) -> list[list[int]]:
    """Return the positions of each task's rows, in the order in which the tasks first come."""
    positions: dict[str, list[int]] = {}
    for position, row in enumerate(rows):
        positions.setdefault(task_key(row), []).append(position)
    return list(positions.values())


def first_tasks(rows: list[Row], limit: int | None) -> list[Row]:
    """Return all copies of the first `limit` tasks."""
    kept = sorted(position for copies in islice(copies_by_task(rows), limit) for position in copies)
    return [rows[position] for position in kept]


def _unnumbered(row: Row) -> Row:
    kept = {name: value for name, value in row.items() if name not in _NUMBERING}
    if isinstance(info := kept.get("extra_info"), dict):
        kept["extra_info"] = _unnumbered(info)
    return kept
