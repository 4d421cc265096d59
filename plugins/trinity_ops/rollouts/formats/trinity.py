"""Trinity's experiences, from its JSON Lines dump or its SQLite one."""

import json
import sqlite3
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from trinity_ops.episode import Episode, Message
from trinity_ops.errors import OpsError
from trinity_ops.pickles import load_pickle
from trinity_ops.rollouts.dump import Dump, finite
from trinity_ops.rollouts.formats.json_lines import Row, json_rows
from trinity_ops.rollouts.formats.numpy_pickles import NUMPY
from trinity_ops.success import SuccessRule

Rows = Callable[[list[str]], Iterable[Row]]  # starts at the first row each time, and takes a list for its notes

# What Trinity's own workflows report success as. A reward above zero is not it: format alone earns 0.1.
_SUCCESS_METRICS = ("accuracy", "test_score", "score")
_BLOB_HEADER = struct.Struct("<4sBQQ")


def read_json_lines(path: Path, rule: SuccessRule | None) -> Dump:
    return _read("Trinity JSON Lines", lambda notes: json_rows(path, notes), rule)


def read_sqlite(path: Path, rule: SuccessRule | None) -> Dump:
    return _read("Trinity SQLite", lambda _: _sqlite_rows(path), rule)


def count_episodes(path: Path) -> int:
    return len(_survey(json_rows(path, [])).spans)


class _Survey:
    def __init__(self) -> None:
        self.spans: dict[tuple[Any, ...], tuple[int, int, int]] = {}  # first row, last row, and a bit for each step
        self.rows = self.repeats = 0
        self.metrics: set[str] = set()


def _identity(row: Row) -> tuple[Any, ...]:
    eid = row["eid"]
    return eid["batch"], eid["task"], eid["run"]


def _survey(rows: Iterable[Row]) -> _Survey:
    """Find each episode's rows, so that the second reading need keep no text once it has passed them."""
    found = _Survey()
    for number, row in enumerate(rows):
        key, step = _identity(row), 1 << min(row["eid"]["step"], 2**16)
        first, _, steps = found.spans.get(key, (number, number, 0))
        if steps & step:  # a resumed run played it again
            first, steps = number, 0
            found.repeats += 1
        found.spans[key], found.rows = (first, number, steps | step), number + 1
        found.metrics.update(row.get("metrics") or ())
    return found


def _read(name: str, rows: Rows, rule: SuccessRule | None) -> Dump:
    notes: list[str] = []
    found = _survey(rows(notes))
    if found.repeats:
        notes.append(f"{found.repeats} episodes were played again, as after a resume. Only the last play counts.")
    rules = [rule] if rule else [SuccessRule(metric, 1) for metric in _SUCCESS_METRICS if metric in found.metrics]
    by_reward, rules = not rules, rules or [SuccessRule("reward", 1)]

    def episodes() -> Iterator[Episode]:
        pending: dict[tuple[Any, ...], list[Row]] = {}
        for number, row in enumerate(islice(rows([]), found.rows)):  # a dump may still be growing
            first, last, _ = found.spans[key := _identity(row)]
            if number >= first:
                pending.setdefault(key, []).append(row)
            if number == last:
                yield _episode(pending.pop(key), rules)

    return Dump(name, ", else ".join(map(str, rules)), episodes(), notes, by_reward)


def _episode(steps: list[Row], rules: list[SuccessRule]) -> Episode:
    """A step-wise workflow writes a row for each step, each with the final reward."""
    steps.sort(key=lambda row: row["eid"]["step"])
    metrics: dict[str, float] = {}
    messages: list[Message] = []
    tokens, truncated = 0, False
    for row in steps:
        metrics |= row.get("metrics") or {}
        messages += row.get("messages") or [
            {"role": "user", "content": row.get("prompt_text")},
            {"role": "assistant", "content": row.get("response_text")},
        ]
        tokens += row.get("response_length") or 0
        truncated |= bool(row.get("truncate_status"))
    last = steps[-1]
    eid, info, reward = last["eid"], last.get("info") or {}, finite(last.get("reward"))
    rule = next((rule for rule in rules if rule.metric == "reward" or rule.metric in metrics), None)
    unplayed = last.get("truncate_status") == "prompt_truncated"  # its reply is a placeholder
    return Episode(
        taskset="train",
        task=(info.get("task_index") or {}).get("index", eid["task"]),
        sample=eid["run"],
        step=eid["batch"] if isinstance(eid["batch"], int) else None,
        group=f"{eid['batch']}/{eid['task']}",
        success=False if unplayed else rule.holds(reward, metrics) if rule else None,
        reward=reward,
        turns=int(metrics.get("env_steps") or metrics.get("env_rounds", eid["step"]) + 1),
        response_tokens=tokens,
        truncated=truncated,
        verifier_timed_out=bool(info.get("verifier_timed_out")),
        messages=messages,
    )


def _sqlite_rows(path: Path) -> Iterator[Row]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        # Real tables only: a view is a program.
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE rootpage > 0")}
        if not (found := sorted(name for name in tables if name.isidentifier() and f"{name}_blob" in tables)):
            raise OpsError(f"{path} is an SQLite file, but has no pipeline_input and pipeline_input_blob of Trinity's.")
        table = "pipeline_input" if "pipeline_input" in found else found[0]
        joined = f'SELECT blob.rowid FROM "{table}" JOIN "{table}_blob" AS blob USING (id) ORDER BY id'
        for (number,) in database.execute(joined):
            with database.blobopen(f"{table}_blob", "experience_bytes", number, readonly=True) as blob:
                magic, version, length, _ = _BLOB_HEADER.unpack(blob.read(_BLOB_HEADER.size))
                if (magic, version) != (b"TRXP", 1):
                    raise OpsError(
                        f"Row {number} of {path} is damaged, or from a Trinity that stores it in another way."
                    )
                items = load_pickle(blob.read(length), path, NUMPY, refuse_others=False)["items"]
                tensors = json.loads(blob.read(int.from_bytes(blob.read(8), "little")))  # their header alone
            for index, row in enumerate(items):
                (tokens,) = tensors[f"{index}:tokens"]["shape"]
                yield row | {"response_length": tokens - row["prompt_length"]}
