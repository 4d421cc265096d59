"""Where tasks come from: a file, a folder, the hub or a generator."""

import inspect
import logging
import pkgutil
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.models import HUB_NAME
from trinity_ops.base.readers.json_lines import Row
from trinity_ops.base.readers.tables import SUFFIXES, Columns, read_rows
from trinity_ops.config.benchmark import TaskSource

log = logging.getLogger(__name__)

LocatedRows = Iterable[tuple[str, Row]]

_SPLIT_LIST = "dataset_dict.json"


def function_named(dotted_path: str) -> Any:
    try:
        return pkgutil.resolve_name(dotted_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise OpsError(f"Cannot import {dotted_path}: {error}") from error


def source_rows(source: TaskSource, columns: Columns, cache: Path) -> Iterator[tuple[str, Row]]:
    """Yield each row with its file and line. A generator that takes `cache` may keep files there."""
    if source.generator:
        generator = function_named(source.generator)
        arguments = source.arguments | ({"cache": cache} if "cache" in inspect.signature(generator).parameters else {})
        try:
            rows = _numbered(generator(**arguments))
        except TypeError as error:
            raise OpsError(f"The arguments do not fit {source.generator}: {error}") from error
    else:
        rows = _stored_rows(source, columns)
    start, stop = source.rows or (0, None)
    count = 0
    for count, placed in enumerate(islice(rows, start, stop), start=1):  # noqa: B007
        yield placed
    if stop is not None and count < stop - start:
        raise OpsError(f"The taskset {source} has fewer than the {stop} rows that the benchmark takes from it.")
    if not count:
        raise OpsError(f"The taskset {source} is empty.")


def has_test_split(name: str) -> bool:
    """Whether `name` is a folder with a test split, such as bench.py prepares."""
    folder = Path(name).expanduser()
    return folder.is_dir() and bool(
        _split_files(folder, "test") or any(folder.glob("*/test[-.]*")) or (folder / "test").is_dir()
    )


def held_out_sets(name: str, levels: int = 2) -> dict[str, TaskSource]:
    """Return the held-out sets at `name`.

    A file is one set, and so is a data set's `test` split. In any other folder, each file and each data set is one,
    down to `levels` folders below.
    """
    path = Path(name).expanduser()
    if not path.is_dir() or _split_files(path, "test") or (path / "test").is_dir():
        return {"test": TaskSource(path=name, split="test")}
    files, folders = _tables_in(path), _data_folders(path) if levels else []
    # A clone from the hub keeps its splits in a folder of their own.
    is_one_data_set = _is_saved_split(path) or (not files and len(folders) == 1 and has_test_split(name))
    if is_one_data_set or not (files or folders):
        return {"test": TaskSource(path=name, split="test")}
    found = [(file.stem, TaskSource(path=str(file))) for file in files]
    for folder in folders:
        inner = held_out_sets(str(folder), levels - 1)
        found += [(folder.name if len(inner) == 1 else f"{folder.name}_{own}", each) for own, each in inner.items()]
    sets = {re.sub(r"[^a-z0-9]+", "_", label.lower()).strip("_") or "test": source for label, source in found}
    if len(sets) < len(found) or _split_files(path, "train") or ("train" in sets and len(sets) > 1):
        listed = ", ".join(each.name for each in (*files, *folders))
        raise OpsError(f"Cannot tell the held-out sets in {name}: {listed}. Name one of them.")
    return sets


def _data_folders(folder: Path) -> list[Path]:
    """Return the folders in this one that hold a data set. Any other is named as skipped."""
    inner = sorted(path for path in folder.glob("[!._]*") if path.is_dir())
    # Beside files of tasks, a folder of loose files more likely holds their sources or results.
    found = [path for path in inner if _is_data_set(path) or (_tables_in(path) and not _tables_in(folder))]
    for path in inner:
        if path not in found:
            log.warning("%s is not a data set, and is skipped", path)
    return found


def _is_data_set(folder: Path) -> bool:
    return _is_saved_split(folder) or _holds_saved_splits(folder) or has_test_split(str(folder))


def _tables_in(folder: Path) -> list[Path]:
    if _is_saved_split(folder) or _holds_saved_splits(folder):
        return []
    files = (path for path in folder.glob("[!.~]*") if path.name != _SPLIT_LIST)
    return sorted(path for path in files if path.suffix.lower() in SUFFIXES)


def _is_saved_split(folder: Path) -> bool:
    """Whether `datasets` saved one split here."""
    return (folder / "state.json").exists()


def _holds_saved_splits(folder: Path) -> bool:
    """Whether `datasets` saved its splits here. Upstream's ALFWorld folder has their list too, beside plain files."""
    return (folder / _SPLIT_LIST).exists() and any(folder.glob("*/state.json"))


def _split_files(folder: Path, split: str) -> list[Path]:
    """Return a split's files: `train.jsonl`, or shards such as `train-00000-of-00002.parquet`."""
    files = [path for path in _tables_in(folder) if re.fullmatch(rf"{re.escape(split)}(-\d.*)?", path.stem.lower())]
    if len({path.suffix.lower() for path in files}) > 1:
        raise OpsError(f"{folder} holds the {split} split twice: {', '.join(f.name for f in files)}. Name one file.")
    return files


def _stored_rows(source: TaskSource, columns: Columns) -> LocatedRows:
    path = Path(str(source.path)).expanduser()
    if path.is_dir():
        files = _split_files(path, source.split)
        if not files and (tables := _tables_in(path)):
            if len(tables) > 1 or has_test_split(str(path)):
                found = ", ".join(table.name for table in tables)
                raise OpsError(f"{path} has no {source.split} file. It has: {found}. Name the one to use.")
            files = tables
        if files:
            return ((f"{place} of {file.name}", row) for file in files for place, row in read_rows(file, columns))
    elif path.exists():
        return read_rows(path, columns)
    elif path.suffix.lower() in SUFFIXES or not HUB_NAME.fullmatch(str(source.path)):
        raise OpsError(f"There is no taskset {source.path!r}. Give a file or folder on the cluster, or a hub name.")
    batches = _load_dataset(source, path).with_format("arrow").iter(1000)
    return _numbered(chain.from_iterable(batch.to_pylist() for batch in batches))


def _load_dataset(source: TaskSource, path: Path) -> Any:
    """Load with `datasets`, which caches its downloads and falls back on that cache when the hub is away."""
    import datasets

    datasets.config.HF_UPDATE_DOWNLOAD_COUNTS = False
    datasets.disable_progress_bars()
    datasets.logging.set_verbosity(datasets.logging.CRITICAL)
    try:
        if _holds_saved_splits(path):
            return datasets.load_from_disk(str(path / source.split))
        if _is_saved_split(path):
            return datasets.load_from_disk(str(path))
        name = str(path) if path.exists() else source.path
        return datasets.load_dataset(name, source.subset, data_files=source.file, split=source.split)
    except Exception as error:  # datasets raises its own, pyarrow's, the hub's and the OS's
        cause = next(iter(str(error.__cause__ or error).splitlines()), type(error).__name__)
        hint = " If the hub is out of reach, give files or folders as taskset_path and eval_taskset_path."
        raise OpsError(f"Cannot load the taskset {source}: {cause}{'' if path.exists() else hint}") from error


def _numbered(rows: Iterable[Row]) -> LocatedRows:
    return ((f"row {number}", row) for number, row in enumerate(rows, start=1))
