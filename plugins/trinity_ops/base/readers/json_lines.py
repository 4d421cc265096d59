"""Read a JSON Lines file, plain or gzipped, one row at a time or a few."""

import codecs
import gzip
import io
import json
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import pairwise
from operator import itemgetter
from pathlib import Path
from typing import IO, Any, TypeVar

import msgspec

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.json_values import check_depth, parse_json, with_whole_characters

MAX_LINE_LENGTH = 64 * 2**20  # a million tokens take 4 MB
SPAN_BYTES, MAX_SPANS = 8 * 2**20, 128
BLOCK_BYTES = 2**18  # which stays in the processor's cache

Row = dict[str, Any]
Span = tuple[int, int]  # the lines that begin from one byte of a file up to another
_T = TypeVar("_T")
_Struct = TypeVar("_Struct", bound=msgspec.Struct)
_NOT_DECODED = (msgspec.MsgspecError, RecursionError, ValueError)


def is_gzipped(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


def numbered_lines(file: IO[str], path: Path) -> Iterator[tuple[int, str]]:
    """Yield each line with its number, and refuse one that is too long before all of it is in memory."""
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH), ""), start=1):
        if len(line) == MAX_LINE_LENGTH:
            raise _too_long(number, path)
        yield number, line


def json_rows(path: Path, row_type: type[_T], notes: list[str] | None = None) -> Iterator[_T]:
    return map(itemgetter(1), numbered_json_rows(path, row_type, notes))


def numbered_json_rows(path: Path, row_type: type[_T], notes: list[str] | None = None) -> Iterator[tuple[int, _T]]:
    """Yield each row with its line number.

    Give `notes` for a file that a program appends to. A last line that a crash cut off is then left out and noted
    there, and bytes that are not UTF-8 are replaced, as are halves of surrogate pairs. Without `notes`, the first two
    are errors.
    """
    with _open_text(path, "strict" if notes is None else "replace") as file:
        yield from _decoded(numbered_lines(file, path), path, row_type, notes, lines_before=lambda: 0)


def spans_of(path: Path) -> list[Span]:
    """Divide a file, as it is now, into spans that may be read side by side. A gzipped one cannot be divided."""
    if is_gzipped(path):
        return [(0, sys.maxsize)]
    size = path.stat().st_size
    length = max(SPAN_BYTES, size // MAX_SPANS + 1)
    return list(pairwise([*range(0, size, length), size]))


def row_batches(path: Path, span: Span, row_type: type[_Struct], notes: list[str]) -> Iterator[list[_Struct]]:
    """Yield the rows of one span, a few at a time. They are those that `json_rows` gives with `notes`."""
    decode, done = _decoder(row_type), 0
    for lines in _blocks(path, span):
        try:
            rows = list(map(decode, lines))
        except _NOT_DECODED:
            numbered = enumerate(lines, start=done + 1)
            rows = [row for _, row in _decoded(numbered, path, row_type, notes, partial(_count_lines, path, span[0]))]
        done += len(lines)
        yield rows


def _blocks(path: Path, span: Span) -> Iterator[list[bytes]]:
    """Yield a span's lines, a few at a time. They stay bytes, as text takes four times as long to read."""
    start, end = span
    with gzip.open(path) if is_gzipped(path) else path.open("rb") as file:
        if start:
            file.seek(start - 1)
            file.readline(end - start + 1)  # the rest of a line that began earlier
        while (place := file.tell()) < end and (block := file.read(min(BLOCK_BYTES, end - place))):
            lines = io.BytesIO(block).readlines()
            if not block.endswith(b"\n"):
                lines[-1] += file.readline(MAX_LINE_LENGTH)
            if not place:
                lines[0] = lines[0].removeprefix(codecs.BOM_UTF8)
            if b"\r" in block or b"\r" in lines[-1]:  # which ends a line of a text file too
                lines = io.BytesIO(b"".join(lines).replace(b"\r\n", b"\n").replace(b"\r", b"\n")).readlines()
            if len(lines[-1]) >= MAX_LINE_LENGTH:
                yield lines[:-1]
                raise _too_long(_count_lines(path, place) + len(lines), path)
            yield lines
            if not lines[-1].endswith(b"\n"):
                return  # what a program appends from now on is the rest of that line


def _count_lines(path: Path, end: int) -> int:
    return sum(map(len, _blocks(path, (0, end))))


def _decoded(
    lines: Iterable[tuple[int, str | bytes]],
    path: Path,
    row_type: type[_T],
    notes: list[str] | None,
    lines_before: Callable[[], int],
) -> Iterator[tuple[int, _T]]:
    decode = _decoder(row_type)
    is_untyped = not (isinstance(row_type, type) and issubclass(row_type, msgspec.Struct))
    for number, line in lines:
        try:
            row = decode(line)
            if is_untyped:
                check_depth(row)
        except _NOT_DECODED:
            text = line if isinstance(line, str) else line.decode(errors="replace")
            if not text.strip():
                continue
            try:  # Python writes NaN and lone surrogates, which are not JSON
                value = parse_json(text)
                value = value if notes is None else with_whole_characters(value)
                row = msgspec.convert(value, row_type, strict=False)
            except (msgspec.ValidationError, ValueError) as error:
                if notes is not None and _was_cut_off(text, error):
                    notes.append(f"The last line of {path.name} was cut off, and is left out.")
                    return
                raise OpsError(f"Line {lines_before() + number} of {path} {_problem(error)}.") from None
        yield number, row


def _decoder(row_type: type[_T]) -> Callable[[str | bytes], _T]:
    return msgspec.json.Decoder(row_type, strict=False).decode


def _too_long(number: int, path: Path) -> OpsError:
    return OpsError(f"Line {number} of {path} is over {MAX_LINE_LENGTH >> 20} MB long. Put each row on a line.")


def _open_text(path: Path, errors: str) -> IO[str]:
    if is_gzipped(path):
        return gzip.open(path, "rt", encoding="utf-8-sig", errors=errors)
    return path.open(encoding="utf-8-sig", errors=errors, buffering=2**20)


def _was_cut_off(line: str, error: Exception) -> bool:
    return line.startswith('{"') and not line.endswith("\n") and isinstance(error, json.JSONDecodeError)


def _problem(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"is not JSON ({error.msg}). Each line must hold one row"
    return f"is damaged, or not the kind of row that belongs there: {error}"
