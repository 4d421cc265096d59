"""Write a table as CSV or Parquet, one row at a time."""

import csv
import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError

# A reader unpacks a whole row group for one row of it, and a writer holds one in memory.
ROWS_A_GROUP, CHARACTERS_A_GROUP = 5000, 2_000_000
COMPRESSION = "zstd"

MESSAGES = "messages"  # as a column's type: a list of roles with their content. CSV holds it as JSON
_FORMULA_SIGNS = ("=", "+", "-", "@", "\t", "\r", "\n")

Columns = Mapping[str, str]  # Arrow's name for each one's type
Cells = list[Any]
Writer = Callable[[Path, Columns], AbstractContextManager[Callable[[Cells], Any]]]


def table_writer(path: Path) -> Writer:
    """Return the writer that a file's name asks for."""
    writers: dict[str, Writer] = {".csv": _csv, ".parquet": _parquet}
    if (writer := writers.get(path.suffix.lower())) is None:
        raise OpsError(f"The table {path.name} must end in .csv or .parquet.")
    return writer


@contextmanager
def _csv(path: Path, columns: Columns) -> Iterator[Callable[[Cells], Any]]:
    with path.open("w", encoding="utf-8-sig", newline="") as file:  # without the mark, Excel guesses the encoding
        table = csv.writer(file)
        table.writerow(columns)
        yield lambda cells: table.writerow(map(_csv_cell, cells))


def _csv_cell(cell: Any) -> Any:
    """Return a cell that a spreadsheet never takes for a formula."""
    if isinstance(cell, list):
        return json.dumps(cell, ensure_ascii=False)
    return f"'{cell}" if isinstance(cell, str) and cell.lstrip(" ").startswith(_FORMULA_SIGNS) else cell


@contextmanager
def _parquet(path: Path, columns: Columns) -> Iterator[Callable[[Cells], Any]]:
    import pyarrow as pa
    from pyarrow import parquet

    without_alias = {
        MESSAGES: pa.list_(pa.struct({"role": pa.string(), "content": pa.string()})),
        "timestamp": pa.timestamp("us", "UTC"),
    }
    schema = pa.schema({name: without_alias.get(kind, kind) for name, kind in columns.items()})
    texts = [place for place, kind in enumerate(columns.values()) if kind == "string"]
    conversations = [place for place, kind in enumerate(columns.values()) if kind == MESSAGES]
    rows, characters = list[Cells](), 0

    def flush() -> None:
        nonlocal characters
        if rows:
            table.write_table(pa.table(list(zip(*rows, strict=True)), schema=schema))
        rows.clear()
        characters = 0

    def write(cells: Cells) -> None:
        nonlocal characters
        rows.append(cells)
        characters += sum([len(cells[place] or "") for place in texts])
        for place in conversations:
            if cells[place]:
                characters += sum([len(message["content"]) for message in cells[place]])
        if len(rows) == ROWS_A_GROUP or characters >= CHARACTERS_A_GROUP:
            flush()

    with parquet.ParquetWriter(path, schema, compression=COMPRESSION) as table:
        yield write
        flush()
