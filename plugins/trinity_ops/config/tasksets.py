"""Read or generate a benchmark's tasks, and write them as the JSON Lines that a run trains and evaluates on."""

import glob
import json
import pkgutil
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from trinity_ops.config.benchmark import TaskSource
from trinity_ops.config.plan import TASKSET, Plan
from trinity_ops.errors import OpsError
from trinity_ops.files import file_digest
from trinity_ops.models import HUB_NAME

Row = dict[str, Any]

_BUILDERS = {".jsonl": "json", ".json": "json", ".parquet": "parquet"}


class Taskset(BaseModel):
    rows: int
    sha256: str


def task_columns(plan: Plan) -> list[str]:
    """The columns that the workflow reads: the prompt's, then the answer's."""
    keys = (plan.trinity.get(f"{TASKSET}.format.{key}") for key in ("prompt_key", "response_key"))
    return [key for key in keys if key]


def held_out_tasks(plan: Plan) -> dict[str, list[Row]]:
    return {
        name: list(islice(load_tasks(source, task_columns(plan)), plan.evaluation.limit))
        for name, source in plan.tasks.held_out.items()
    }


def load_tasks(source: TaskSource, columns: list[str]) -> Iterator[Row]:
    origin = source.path or source.generator
    convert = _function(source.convert) if source.convert else None
    number = 0
    for number, row in enumerate(_rows(source), start=1):
        missing = [column for column in columns if row.get(column) is None]
        if missing and convert:
            try:
                row, missing = convert(row), []
            except KeyError:
                pass  # not the raw form either
            except (TypeError, ValueError) as error:
                raise OpsError(f"Cannot make a task of row {number} of {origin}: {error}") from error
        if missing:
            found = ", ".join(column for column, value in row.items() if value is not None) or "nothing"
            raise OpsError(f"Row {number} of the taskset {origin} has no {' or '.join(missing)}. It has: {found}.")
        yield row
    if not number:
        raise OpsError(f"The taskset {origin} is empty.")


def write_tasks(rows: Iterable[Row], path: Path) -> Taskset:
    path.parent.mkdir(parents=True, exist_ok=True)
    count = 0
    with path.open("w", encoding="utf-8") as file:
        for row in rows:
            file.write(json.dumps(row, default=str) + "\n")
            count += 1
    return Taskset(rows=count, sha256=file_digest(path))


def read_tasks(path: Path) -> Iterator[Row]:
    with path.open("rb") as file:
        yield from map(json.loads, file)


def _function(dotted_path: str) -> Any:
    try:
        return pkgutil.resolve_name(dotted_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise OpsError(f"Cannot import {dotted_path}: {error}") from error


def _rows(source: TaskSource) -> Iterable[Row]:
    start, stop = source.rows or (0, None)
    if source.generator:
        return islice(_function(source.generator)(**source.arguments), start, stop)
    dataset = _load_dataset(source)
    if stop is not None:
        if len(dataset) < stop:
            raise OpsError(f"The taskset {source.path} has {len(dataset)} rows, and the benchmark needs {stop}.")
        dataset = dataset.select(range(start, stop))
    return (row for batch in dataset.with_format("arrow").iter(10_000) for row in batch.to_pylist())


def _load_dataset(source: TaskSource) -> Any:
    name = str(source.path)
    path = Path(name).expanduser()
    if not path.exists() and (path.suffix.lower() in _BUILDERS or not HUB_NAME.fullmatch(name)):
        raise OpsError(f"There is no taskset {name!r}. Give a file or folder on the cluster, or a hub name.")
    if path.is_file() and path.suffix.lower() not in _BUILDERS:
        raise OpsError(f"Cannot read the taskset {name!r}. Its name must end in {', '.join(_BUILDERS)}.")

    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    try:
        if path.is_file():
            return datasets.load_dataset(_BUILDERS[path.suffix.lower()], data_files=glob.escape(str(path)))["train"]
        return datasets.load_dataset(str(path) if path.exists() else name, source.subset, split=source.split)
    except Exception as error:  # datasets raises its own, pyarrow's, the hub's and the OS's
        cause = next(iter(str(error.__cause__ or error).splitlines()), "it has no rows")
        hint = "" if path.exists() else " If the hub is out of reach, give a file or folder as taskset_path."
        raise OpsError(f"Cannot load the taskset {name!r}: {cause}{hint}") from error
