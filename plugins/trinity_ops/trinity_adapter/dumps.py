"""Trinity's experiences, from its JSON Lines dump or its SQLite one."""

import json
import sqlite3
import struct
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import atomic_file
from trinity_ops.base.readers.json_lines import Row, json_rows
from trinity_ops.base.readers.numpy_pickles import NUMPY
from trinity_ops.base.readers.pickles import load_pickle
from trinity_ops.config.success import SuccessRule
from trinity_ops.records.dump import Dump, NotADump, finite
from trinity_ops.records.episode import Episode, Message

RECORDED = "recorded"  # the key of a row under which our recorder adds its facts

# What Trinity's own workflows report success as. A reward above zero is not it: format alone earns 0.1.
_SUCCESS_METRICS = ("accuracy", "test_score", "score")
_BLOB_HEADER = struct.Struct("<4sBQQ")

_T = TypeVar("_T")


class _Id(msgspec.Struct):
    batch: int | str
    task: int | str
    run: int
    step: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 0

    def episode(self) -> tuple[Any, ...]:
        return self.batch, self.task, self.run


class _Heading(msgspec.Struct):
    eid: _Id
    metrics: dict[str, Any] | None = None


class _Recorded(msgspec.Struct, frozen=True):
    turns: int | None = None
    truncated: bool | None = None


_NOT_RECORDED = _Recorded()


class _Experience(_Heading):
    recorded: _Recorded = _NOT_RECORDED
    reference: str | None = None  # also our recorder's
    reward: float | None = None
    info: dict[str, Any] | None = None
    messages: list[Message] | None = None
    prompt_text: str | None = None
    response_text: str | None = None
    response_length: int | None = None
    truncate_status: str | None = None


def read_json_lines(path: Path, rule: SuccessRule | None) -> Dump:
    return _read("Trinity JSON Lines", lambda notes, row_type: json_rows(path, row_type, notes), rule)


def read_sqlite(path: Path, rule: SuccessRule | None) -> Dump:
    return _read("Trinity SQLite", lambda _, row_type: _sqlite_rows(path, row_type), rule)


def count_episodes(path: Path) -> int:
    return len(_Survey(json_rows(path, _Heading, [])).spans)


def cut_after(batch: int, dump: Path, keep_original_in: Path) -> None:
    """Shorten a JSON Lines dump to the batches up to `batch`."""
    with atomic_file(dump) as shorter:
        with shorter.open("w", encoding="utf-8") as file:
            kept = (row for row in json_rows(dump, Row, []) if row["eid"]["batch"] <= batch)
            file.writelines(json.dumps(row) + "\n" for row in kept)
        dump.rename(keep_original_in / dump.name)


def is_experience(row: Row) -> bool:
    return "eid" in row


class _Survey:
    """Finds each episode's rows, so that a second reading need keep no text once it has passed them."""

    def __init__(self, rows: Iterable[_Heading]) -> None:
        self.spans: dict[tuple[Any, ...], tuple[int, int, int]] = {}  # first row, last row, and a bit for each step
        self.rows = self.repeats = 0
        self.metrics: set[str] = set()
        for row in rows:
            key, step = row.eid.episode(), 1 << row.eid.step
            first, _, steps = self.spans.get(key, (self.rows, 0, 0))
            if steps & step:  # a resumed run repeated it
                first, steps = self.rows, 0
                self.repeats += 1
            self.spans[key] = first, self.rows, steps | step
            self.metrics.update(row.metrics or ())
            self.rows += 1


def _read(name: str, rows: Callable[[list[str], Any], Iterable[Any]], rule: SuccessRule | None) -> Dump:
    """Read a dump in two passes.

    `rows` starts at the first row each time. It takes a list for its notes, and the type to give.
    """
    notes: list[str] = []
    found = _Survey(rows(notes, _Heading))
    if found.repeats:
        notes.append(f"{found.repeats} episodes were run again, as after a resume. Only the last one counts.")
    rules = [rule] if rule else [SuccessRule(metric, 1) for metric in _SUCCESS_METRICS if metric in found.metrics]
    by_reward, rules = not rules, rules or [SuccessRule("reward", 1)]

    def episodes() -> Iterator[Episode]:
        pending: dict[tuple[Any, ...], list[_Experience]] = {}
        for number, row in enumerate(islice(rows([], _Experience), found.rows)):  # a dump may still be growing
            first, last, _ = found.spans[key := row.eid.episode()]
            if first <= number < last:
                pending.setdefault(key, []).append(row)
            elif number == last:
                steps = [row] if first == last else sorted([*pending.pop(key), row], key=lambda each: each.eid.step)
                yield _episode(steps, rules)

    return Dump(name, ", else ".join(map(str, rules)), episodes(), notes, by_reward)


def _episode(steps: list[_Experience], rules: list[SuccessRule]) -> Episode:
    """Join an episode's rows. A step-wise workflow writes a row for each step, each with the final reward."""
    metrics: dict[str, Any] = {}
    messages: list[Message] = []
    tokens = None
    truncated: bool | None = False
    for row in steps:
        metrics |= row.metrics or {}
        if row.messages:
            messages += row.messages
        elif row.prompt_text is not None or row.response_text is not None:
            messages += (
                {"role": "user", "content": row.prompt_text},
                {"role": "assistant", "content": row.response_text},
            )
        if row.response_length is not None:
            tokens = (tokens or 0) + row.response_length
        # Trinity sets no status for a reply that ran into its limit, so a row without one may still be cut off.
        if row.truncate_status or row.recorded.truncated:
            truncated = True
        elif row.recorded.truncated is None and not truncated:
            truncated = None
    eid, info, reward, success = row.eid, row.info or {}, finite(row.reward), None
    for rule in rules:
        if rule.metric == "reward" or rule.metric in metrics:
            decisive = reward if rule.metric == "reward" else metrics[rule.metric]
            if decisive is not None:
                success = None if decisive != decisive else rule.holds(reward, metrics)  # NaN is no failure
                break
    return Episode(
        taskset="train",
        task=(info.get("task_index") or {}).get("index", eid.task),
        sample=eid.run,
        step=eid.batch if isinstance(eid.batch, int) else None,
        group=f"{eid.batch}/{eid.task}",
        success=False if row.truncate_status == "prompt_truncated" else success,  # its reply is a placeholder
        reward=reward,
        turns=_turns(row, metrics),
        response_tokens=tokens,
        truncated=truncated,
        verifier_timed_out=bool(info.get("verifier_timed_out")),
        metrics=metrics,
        messages=messages,
        reference=row.reference,
    )


def _turns(last: _Experience, metrics: dict[str, Any]) -> int | None:
    """Count an episode's turns from its last row. One that has no text may stand for a conversation of any length."""
    if steps := metrics.get("env_steps"):
        return int(steps)
    if (rounds := metrics.get("env_rounds")) is not None:
        return int(float(rounds)) + 1
    if last.eid.step:
        return last.eid.step + 1
    if last.recorded.turns:
        return last.recorded.turns
    if last.messages and last.recorded is _NOT_RECORDED:  # the recorder's may lack turns, where it gives no count
        return sum(message.get("role") == "assistant" for message in last.messages)
    return None if last.response_text is None else 1


def _sqlite_rows(path: Path, row_type: type[_T]) -> Iterator[_T]:
    with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
        # Real tables only: a view is a program.
        tables = {name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE rootpage > 0")}
        if not (found := sorted(name for name in tables if name.isidentifier() and f"{name}_blob" in tables)):
            raise NotADump(f"{path} is an SQLite file, but has no pipeline_input and pipeline_input_blob of Trinity's.")
        table = "pipeline_input" if "pipeline_input" in found else found[0]
        joined = f'SELECT blob.rowid FROM "{table}" JOIN "{table}_blob" AS blob USING (id) ORDER BY id'
        for (number,) in database.execute(joined):
            with database.blobopen(f"{table}_blob", "experience_bytes", number, readonly=True) as blob:
                magic, version, length, _ = _BLOB_HEADER.unpack(blob.read(_BLOB_HEADER.size))
                if (magic, version) != (b"TRXP", 1):
                    raise OpsError(f"Row {number} of {path} is damaged, or from a Trinity that stores it otherwise.")
                items = load_pickle(blob.read(length), path, NUMPY, refuse_others=False)["items"]
                tensors = json.loads(blob.read(int.from_bytes(blob.read(8), "little")))  # their header alone
            for index, row in enumerate(items):
                (tokens,) = tensors[f"{index}:tokens"]["shape"]
                yield msgspec.convert(row | {"response_length": tokens - row["prompt_length"]}, row_type, strict=False)
