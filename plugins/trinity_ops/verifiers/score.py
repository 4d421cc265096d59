"""`trinity-ops score`: verify replies that were collected elsewhere."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain, islice
from pathlib import Path

from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers.json_lines import Row
from trinity_ops.base.readers.tables import as_text, is_blank, pick, read_rows
from trinity_ops.verifiers.verify import Verification, checked_reference, verify

_COLUMNS = {"response": ["response_text"], "answer": ["ground_truth", "reward_model.ground_truth"]}
_ROWS_A_TASK, _TASKS_AT_ONCE = 32, 32


def score_file(path: Path, verifier: str, format_name: str | None) -> Iterator[Row]:
    """Yield the file's rows in order, each with its verification. A bad row is refused before any is verified."""

    def verify_all(rows: list[tuple[Row, str, str]]) -> list[Row]:
        return [row | _fields(verify(verifier, format_name, reply, answer)) for row, reply, answer in rows]

    if not sum(1 for _ in _checked_rows(path, verifier)):
        raise OpsError(f"{path} has no rows.")
    rows = _checked_rows(path, verifier)
    chunks = iter(lambda: list(islice(rows, _ROWS_A_TASK)), [])
    with ThreadPoolExecutor(8) as pool:  # the threads only wait for sympy's processes
        while some := list(islice(chunks, _TASKS_AT_ONCE)):
            yield from chain.from_iterable(pool.map(verify_all, some))


def _fields(verification: Verification) -> Row:
    return {
        "correct": verification.correct,
        "well_formed": verification.well_formed,
        "timed_out": verification.timed_out,
    }


def _checked_rows(path: Path, verifier: str) -> Iterator[tuple[Row, str, str]]:
    for place, row in read_rows(path, _COLUMNS):
        try:
            found = pick(row, _COLUMNS)
            if "response" not in found or is_blank(found.get("answer")):  # an empty response is a wrong one
                missing = "answer" if "response" in found else "response"
                raise OpsError(f"In {path}, {place} has no {missing}. Its columns are: {', '.join(row)}.")
            if isinstance(found["response"], dict | list):
                raise ValueError("the response must be one text")
            answer = checked_reference(verifier, found["answer"])
        except ValueError as error:
            raise OpsError(f"In {path}, {place}: {error}.") from None
        yield row, as_text(found["response"]), answer
