"""Rows of a JSON Lines file, one at a time."""

import codecs
import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from trinity_ops.errors import OpsError

MAX_LINE_BYTES = 256 * 2**20

Row = dict[str, Any]


def json_rows(path: Path, notes: list[str]) -> Iterator[Row]:
    with path.open("rb", buffering=2**20) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), b""), start=1):
            try:
                row = msgspec.json.decode(line)
            except (ValueError, RecursionError, msgspec.DecodeError):
                if len(line) == MAX_LINE_BYTES:
                    raise OpsError(f"Line {number} of {path} is over {MAX_LINE_BYTES >> 20} MB long.") from None
                if not line.removeprefix(codecs.BOM_UTF8).strip():
                    continue
                if (row := _as_python_writes_it(line)) is None and line.startswith(b'{"') and not line.endswith(b"\n"):
                    notes.append(f"The last line of {path.name} was cut off, and is left out.")
                    return
            if not isinstance(row, dict):
                raise OpsError(f"Line {number} of {path} is not a JSON object, so the file is damaged or not a dump.")
            yield row


def _as_python_writes_it(line: bytes) -> Any:
    """With NaN, which is not JSON."""
    try:
        return json.loads(line)
    except (ValueError, RecursionError):
        return None
