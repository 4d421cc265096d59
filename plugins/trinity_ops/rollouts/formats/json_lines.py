"""Rows of a JSON Lines file, one at a time."""

import json
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from trinity_ops.errors import OpsError

MAX_LINE_LENGTH = 256 * 2**20

Row = dict[str, Any]
_T = TypeVar("_T")


def json_rows(path: Path, notes: list[str], shape: type[_T]) -> Iterator[_T]:
    decode = msgspec.json.Decoder(shape, strict=False).decode
    with path.open(encoding="utf-8-sig", errors="replace", buffering=2**20) as file:
        for number, line in enumerate(iter(partial(file.readline, MAX_LINE_LENGTH), ""), start=1):
            if line.isspace():
                continue
            try:
                row = decode(line)
            except (msgspec.MsgspecError, RecursionError):
                try:  # Python writes NaN, which is not JSON
                    row = msgspec.convert(json.loads(line), shape, strict=False)
                except (msgspec.ValidationError, ValueError, RecursionError) as error:
                    if len(line) == MAX_LINE_LENGTH:
                        raise OpsError(f"Line {number} of {path} is over {MAX_LINE_LENGTH >> 20} MB long.") from None
                    if isinstance(error, json.JSONDecodeError) and line.startswith('{"') and not line.endswith("\n"):
                        notes.append(f"The last line of {path.name} was cut off, and is left out.")
                        return
                    raise OpsError(f"Line {number} of {path} is damaged, or not a row of a dump: {error}.") from None
            yield row
