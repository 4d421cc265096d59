import random

import msgspec
import pytest

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers import json_lines
from trinity_ops.base.readers.json_lines import json_rows, row_batches, spans_of

SOUND = [b'{"text": "%s"}' % text for text in (b"a", b"b" * 90, "é".encode(), b"\xff", rb"\ud83d")]
SOUND += [b'{"other": NaN}', b"", b"  "]
DAMAGED = [b"words", b'{"text": 1}', b'{"text":\r"a"}', b"{}{}"]


class Row(msgspec.Struct):
    text: str = ""


def in_spans(path, row_type, notes):
    return [row for span in spans_of(path) for rows in row_batches(path, span, row_type, notes) for row in rows]


def outcome(read, path):
    notes = []
    try:
        return list(read(path, Row, notes)), notes
    except OpsError as error:
        return str(error)


def test_spans_give_the_rows_notes_and_errors_of_the_whole_file(tmp_path, monkeypatch):
    chance, path, errors = random.Random(0), tmp_path / "rows.jsonl", 0
    for _ in range(300):
        lines = chance.choices(SOUND, k=chance.randint(0, 12)) + chance.choices(DAMAGED, k=chance.random() < 0.3)
        chance.shuffle(lines)
        data = b"".join(line + chance.choice([b"\n", b"\n", b"\r\n", b"\r"]) for line in lines)
        path.write_bytes(chance.choice([b"", b"\xef\xbb\xbf"]) + data + chance.choice([b"", b"{}", b'{"te']))
        monkeypatch.setattr(json_lines, "SPAN_BYTES", chance.randint(1, 200))
        monkeypatch.setattr(json_lines, "BLOCK_BYTES", chance.randint(1, 200))
        expected = outcome(json_rows, path)
        assert outcome(in_spans, path) == expected
        errors += isinstance(expected, str)
    assert 50 < errors < 150


def test_a_line_that_is_too_long_is_named_from_any_span(tmp_path, monkeypatch):
    monkeypatch.setattr(json_lines, "SPAN_BYTES", 10)
    monkeypatch.setattr(json_lines, "MAX_LINE_LENGTH", 100)
    (path := tmp_path / "rows.jsonl").write_text("{}\n" * 20 + "x" * 500 + "\n{}\n")
    with pytest.raises(OpsError, match=r"Line 21 of .* MB long"):
        in_spans(path, Row, [])
