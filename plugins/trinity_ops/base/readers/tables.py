"""Read rows from JSON Lines, JSON, CSV or Parquet, as people and spreadsheets save them."""

import csv
import json
import math
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.json_lines import Row, numbered_json_rows, numbered_lines
from trinity_ops.base.readers.json_values import MAX_FILE_BYTES, read_json

# For each column that is wanted, the other names that it may have. A dotted name reaches into nested values.
Columns = Mapping[str, Sequence[str]]

MAX_FIELD_CHARACTERS = 2**24
_LINES_ABOVE_THE_HEADER = 20
_TOTAL = re.compile(r"((grand |sub)?totals?|sum|average):?", re.IGNORECASE)
_AMOUNT = re.compile(r"-?\d[\d,]{0,30}(\.\d{1,30})?")
_LOCAL_NUMBER = re.compile(r"-?([1-9]\d{0,2}(\.\d{3})+(,\d+)?|\d+(\s\d{3})*,\d+)")


def read_rows(path: Path, columns: Columns) -> Iterator[tuple[str, Row]]:
    """Yield each row with its place in the file, such as "line 7". `columns` only serves to find a CSV's header."""
    if (reader := _READERS.get(path.suffix.lower())) is None:
        raise OpsError(f"Cannot read {path}. Its name must end in {', '.join(SUFFIXES)}.")
    try:
        for place, row in reader(path, columns):
            if not isinstance(row, dict):
                raise ValueError(f"{place} is not an object with named columns")
            if not all(map(is_blank, row.values())):
                yield place, row
    except UnicodeDecodeError:
        raise OpsError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except ValueError as error:  # JSON's and Parquet's errors too
        raise OpsError(f"Cannot read {path}: {error}.") from None


def pick(row: Row, columns: Columns) -> Row:
    """Return the wanted columns that the row has, under their own names. Letter case and spacing do not matter."""
    picked = {}
    for column, others in columns.items():
        for name in (column, *others):
            if (value := _look_up(row, name)) is not None and value == value:  # pandas writes NaN for a gap
                picked[column] = value
                break
    return picked


def is_blank(value: Any) -> bool:
    return value is None or (isinstance(value, str) and not value.strip())


def as_text(value: Any) -> str:
    """Return a cell as text. An answer may have been stored as a number or an object."""
    return value if isinstance(value, str) else json.dumps(value) if isinstance(value, dict | list) else str(value)


@lru_cache(maxsize=4096)
def _folded(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().lower())


def _look_up(value: Any, name: str) -> Any:
    if isinstance(value, list):
        index, _, rest = name.partition(".")
        found = value[int(index)] if index.isdecimal() and int(index) < len(value) else None
        return _look_up(found, rest) if rest else found
    if not isinstance(value, dict):
        return None
    if name in value:
        return value[name]
    if len(alike := [key for key in value if _folded(key) == _folded(name)]) > 1:
        raise ValueError(f"both {alike[0]!r} and {alike[1]!r} could be the column {name}")
    head, _, rest = name.partition(".")
    return value[alike[0]] if alike else _look_up(_look_up(value, head), rest) if rest else None


def _json_lines(path: Path, _: Columns) -> Iterator[tuple[str, Any]]:
    return ((f"line {number}", row) for number, row in numbered_json_rows(path, object))


def _json(path: Path, columns: Columns) -> Iterator[tuple[str, Any]]:
    if path.stat().st_size > MAX_FILE_BYTES:  # too large to read whole, so only JSON Lines will do
        try:
            yield from _json_lines(path, columns)
        except OpsError as error:
            raise OpsError(f"A .json file of over {MAX_FILE_BYTES >> 20} MB must be JSON Lines. {error}") from None
        return
    try:
        document = read_json(path)
    except json.JSONDecodeError as error:
        if error.msg != "Extra data":
            raise
        yield from _json_lines(path, columns)  # what `datasets` writes to a .json file
        return
    if isinstance(document, dict):  # one row, or the rows under some key
        tables = [v for v in document.values() if isinstance(v, list) and v and isinstance(v[0], dict)]
        document = tables[0] if len(tables) == 1 and not pick(document, columns) else [document]
    if not isinstance(document, list):
        raise ValueError("it holds no list of rows")
    yield from ((f"row {number}", row) for number, row in enumerate(document, start=1))


def _parquet(path: Path, _: Columns) -> Iterator[tuple[str, Any]]:
    import pyarrow.parquet

    with path.open("rb") as file:
        try:
            rows = (row for batch in pyarrow.parquet.ParquetFile(file).iter_batches(1000) for row in batch.to_pylist())
            yield from ((f"row {number}", row) for number, row in enumerate(rows, start=1))
        except (pyarrow.ArrowException, OSError, OverflowError) as error:  # the last for a date past the year 9999
            raise ValueError(str(error)) from None


def _csv(path: Path, columns: Columns) -> Iterator[tuple[str, Any]]:
    csv.field_size_limit(MAX_FIELD_CHARACTERS)
    known = {_folded(name) for column, others in columns.items() for name in (column, *others)}
    with path.open(encoding="utf-8-sig", newline="") as file:

        def lines() -> Iterator[str]:
            return (line for _, line in numbered_lines(file, path))

        above, separator = _find_header(list(islice(lines(), _LINES_ABOVE_THE_HEADER)), known)
        file.seek(0)
        records = csv.reader(islice(lines(), above, None), delimiter=separator, skipinitialspace=True, strict=True)
        try:
            header = [name.strip() for name in next(records, [])]
            named = [name for name in header if name]
            if len(set(named)) < len(named):
                raise ValueError(f"its header names a column twice: {', '.join(named)}")
            totals = _Totals()
            for cells in records:
                place = f"line {above + records.line_num}"
                if not any(map(str.strip, cells)) or [cell.strip() for cell in cells] == header:
                    continue
                if any(header[len(cells) :]) or any(map(str.strip, cells[len(header) :])):
                    raise ValueError(f"{place} has {len(cells)} cells, and the header has {len(header)}")
                row = {name: cell for name, cell in zip(header, cells, strict=False) if name}
                totals.check(place, row)
                if separator == ";":
                    _refuse_local_numbers(place, row, known)
                yield place, row
        except csv.Error as error:
            raise ValueError(f"line {above + records.line_num} has broken quotes ({error})") from None


class _Totals:
    """Tells a spreadsheet's row of totals from a row that merely starts with the word: its numbers add up."""

    def __init__(self) -> None:
        self._sums, self._counts = defaultdict[str, float](float), Counter[str]()

    def check(self, place: str, row: dict[str, str]) -> None:
        (_, label), *cells = [(name, cell.strip()) for name, cell in row.items()] or [("", "")]
        numbers = {name: float(cell.replace(",", "")) for name, cell in cells if _AMOUNT.fullmatch(cell)}
        has_only_numbers = len(numbers) == sum(bool(cell) for _, cell in cells)
        if (
            _TOTAL.fullmatch(label)
            and has_only_numbers
            and any(self._adds_up(label, *each) for each in numbers.items())
        ):
            raise ValueError(
                f"{place} starts with {label!r} and adds up the rows above, so it is a row of totals. Remove it"
            )
        for name, number in numbers.items():
            self._sums[name] += number
            self._counts[name] += 1

    def _adds_up(self, label: str, name: str, number: float) -> bool:
        if not (count := self._counts[name]):
            return False
        total = self._sums[name] / (count if label.lower().startswith("average") else 1)
        return math.isclose(number, total, abs_tol=0.006)  # it may be rounded to two places


def _refuse_local_numbers(place: str, row: dict[str, str], known: Collection[str]) -> None:
    """Where spreadsheets save with semicolons, they also swap the point and the comma."""
    for name, cell in row.items():
        if _folded(name) in known and _LOCAL_NUMBER.fullmatch(cell.strip()):
            raise ValueError(
                f"{cell!r} on {place} is ambiguous in a file with semicolons. Save it with commas between the "
                "cells and a decimal point"
            )


def _find_header(lines: list[str], known: Collection[str]) -> tuple[int, str]:
    """Return the line and separator that give the most known columns.

    With none, the first line that has the most cells.
    """
    best, found = (0, 0), (0, ",")
    for index, line in enumerate(lines):
        for separator in ",;\t|":
            with suppress(csv.Error):
                cells = [
                    cell for cell in next(csv.reader([line], delimiter=separator, skipinitialspace=True), []) if cell
                ]
                matches = len({_folded(cell) for cell in cells}.intersection(known))
                if (fit := (matches, min(2, len(cells)))) > best:
                    best, found = fit, (index, separator)
    return found


_READERS: dict[str, Callable[[Path, Columns], Iterator[tuple[str, Any]]]] = {
    ".jsonl": _json_lines,
    ".ndjson": _json_lines,
    ".json": _json,
    ".csv": _csv,
    ".tsv": _csv,
    ".parquet": _parquet,
}
SUFFIXES = tuple(_READERS)
