"""Runs as a table of plain columns, for a spreadsheet or a data frame."""

import json
from collections.abc import Sequence
from typing import Any

from trinity_ops.config import dotted
from trinity_ops.records.run_folder import started_at
from trinity_ops.store.run_entry import SPEEDS, RunEntry

_SPEED_COLUMNS = {measure: measure.replace(" ", "_") for measure in SPEEDS}
_FIXED_COLUMNS = {
    **dict.fromkeys(("benchmark", "run"), "string"),
    **dict.fromkeys(("started", "published"), "timestamp"),
    **dict.fromkeys(("status", "purpose", "group", "label", "dag_id", "dag_run", "series"), "string"),
    **dict.fromkeys(("score", "score_low", "score_high", "base_score"), "double"),
    **dict.fromkeys(("tasks", "seed"), "int64"),
    **dict.fromkeys((*_SPEED_COLUMNS.values(), "gpu_hours"), "double"),
    **dict.fromkeys(("resumed", "ran_other_code"), "bool"),
    "headline": "string",
}


def run_table(entries: Sequence[RunEntry]) -> tuple[dict[str, str], list[list[Any]]]:
    """Return each column's type, and the rows. Each package under test and each option has a column of its own."""
    rows = [_cells(entry) for entry in entries]
    own = sorted({name for row in rows for name in row} - _FIXED_COLUMNS.keys())
    columns = _FIXED_COLUMNS | {name: _type_of([row.get(name) for row in rows]) for name in own}
    return columns, [[_as_type(row.get(name), kind) for name, kind in columns.items()] for row in rows]


def _cells(entry: RunEntry) -> dict[str, Any]:
    has_trained = entry.comparison_key is not None
    cells = {name: getattr(entry, name) for name in _FIXED_COLUMNS if name in RunEntry.__struct_fields__}
    cells |= {"started": started_at(entry.run), "series": entry.comparison_key}
    cells |= {"score_low": entry.low, "score_high": entry.high}
    cells |= {"tasks": entry.tasks if has_trained else None, "resumed": entry.resumed if has_trained else None}
    cells |= {_SPEED_COLUMNS[measure]: speed.tokens_per_second for measure, speed in entry.speeds.items()}
    cells |= {f"code.{package}": pin for package, pin in entry.code.items()}
    options = {name: value for name, value in entry.options.items() if name != "overrides"}
    cells |= {f"options.{name}": value for name, value in dotted.flatten(options).items()}
    overrides = dotted.flatten(entry.options.get("overrides") or {})
    return cells | {f"options.overrides.{key}": value for key, value in overrides.items()}


def _type_of(values: list[Any]) -> str:
    """Return the one type that holds all of an option's values exactly."""
    known = [value for value in values if value is not None]
    kinds = set(map(type, known))
    largest = max((abs(value) for value in known if type(value) is int), default=0)
    if kinds == {bool}:
        return "bool"
    if kinds == {int} and largest < 2**63:
        return "int64"
    return "double" if kinds in ({float}, {int, float}) and largest <= 2**53 else "string"


def _as_type(value: Any, kind: str) -> Any:
    is_other = kind == "string" and not (value is None or isinstance(value, str))
    return json.dumps(value, ensure_ascii=False) if is_other else value
