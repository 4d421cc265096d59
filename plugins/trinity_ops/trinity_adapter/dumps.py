"""Trinity's experiences, from its JSON Lines dump or its SQLite one."""

import json
import sqlite3
import struct
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
import numpy as np

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import atomic_file
from trinity_ops.base.processes.forked import map_forked
from trinity_ops.base.readers.json_lines import Row, is_gzipped, json_rows, span_rows, spans_of
from trinity_ops.base.readers.numpy_pickles import NUMPY
from trinity_ops.base.readers.pickles import load_pickle
from trinity_ops.config.success import SuccessRule
from trinity_ops.records.dump import Digester, Dump, NotADump, Part, finite
from trinity_ops.records.episode import Episode, Message
from trinity_ops.trinity_adapter.episode_rows import EpisodeRows

RECORDED = "recorded"  # the key of a row under which our recorder adds its facts

# What Trinity's own workflows report success as. A reward above zero is not it: format alone earns 0.1.
_SUCCESS_METRICS = ("accuracy", "test_score", "score")
_BLOB_HEADER = struct.Struct("<4sBQQ")

_BY_REWARD = [SuccessRule("reward", 1)]

_T = TypeVar("_T")
_Section = Callable[[Any, list[str]], Iterable[Any]]  # takes the type of row to give, and a list for its notes


class _Id(msgspec.Struct, gc=False):
    batch: int | str
    task: int | str
    run: int
    step: Annotated[int, msgspec.Meta(ge=0, le=100_000)] = 0


class _Heading(msgspec.Struct, gc=False):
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


_AnyRow = TypeVar("_AnyRow", bound=_Heading)


def read_json_lines(path: Path, rule: SuccessRule | None, digester: Digester | None = None) -> Dump:
    return _read("Trinity JSON Lines", path, _sections(path), rule, digester)


def read_sqlite(path: Path, rule: SuccessRule | None, digester: Digester | None = None) -> Dump:
    return _read("Trinity SQLite", path, [lambda row_type, _: _sqlite_rows(path, row_type)], rule, digester)


def count_episodes(path: Path) -> int:
    return _episode_rows([_survey(section) for section in _sections(path)]).episodes


def cut_after(batch: int, dump: Path, keep_original_in: Path) -> None:
    """Shorten a JSON Lines dump to the batches up to `batch`."""
    with atomic_file(dump) as shorter:
        with shorter.open("w", encoding="utf-8") as file:
            kept = (row for row in json_rows(dump, Row, []) if row["eid"]["batch"] <= batch)
            file.writelines(json.dumps(row) + "\n" for row in kept)
        dump.rename(keep_original_in / dump.name)


def is_experience(row: Row) -> bool:
    return "eid" in row


def _sections(path: Path) -> list[_Section]:
    if is_gzipped(path):
        return [partial(json_rows, path)]
    return [partial(span_rows, path, span) for span in spans_of(path)]


@dataclass
class _Survey:
    """What tells the episodes of a section apart, and none of their text."""

    keys: "array[int]" = field(default_factory=lambda: array("q"))  # a fingerprint of each row's episode
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    metrics: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    digest: Any = None  # of the rows, each taken for a whole episode

    def noting(self, rows: Iterable[_AnyRow]) -> Iterator[_AnyRow]:
        add_key, add_step, add_metrics = self.keys.append, self.steps.append, self.metrics.update
        encode = msgspec.json.Encoder().encode
        for row in rows:
            eid = row.eid
            add_key(hash(encode((eid.batch, eid.task, eid.run))))
            add_step(eid.step)
            add_metrics(row.metrics or ())
            yield row


def _survey(section: _Section, digester: Digester | None = None, rules: Sequence[SuccessRule] = ()) -> _Survey:
    """Survey a section. Most dumps have one row for each episode, so `digester` gets the rows as such on the way."""
    if digester:
        # A row that fails may prove to be superseded, or one step of many. If not, the second reading meets it again.
        with suppress(Exception):
            survey = _Survey()
            survey.digest = digester(_lone_episodes(survey.noting(section(_Experience, survey.notes)), rules))
            return survey
    survey = _Survey()
    for _ in survey.noting(section(_Heading, survey.notes)):
        pass
    return survey


def _lone_episodes(rows: Iterable[_Experience], rules: Sequence[SuccessRule]) -> Iterator[Episode]:
    for row in rows:
        if row.eid.step:
            raise ValueError("the workflow is step-wise")
        yield _episode((row,), rules)


def _episode_rows(surveys: list[_Survey]) -> EpisodeRows:
    keys, steps = b"".join(each.keys for each in surveys), b"".join(each.steps for each in surveys)
    return EpisodeRows(np.frombuffer(keys, np.int64), np.frombuffer(steps, np.int64))


def _rules(rule: SuccessRule | None, metrics: set[str]) -> list[SuccessRule]:
    return [rule] if rule else [SuccessRule(name, 1) for name in _SUCCESS_METRICS if name in metrics] or _BY_REWARD


def _read(name: str, path: Path, sections: list[_Section], rule: SuccessRule | None, digester: Digester | None) -> Dump:
    """Find each episode's rows, so that a second reading need keep no text once it has passed them."""
    opening = islice(chain.from_iterable(section(_Heading, []) for section in sections), 1)
    likely_rules = _rules(rule, {metric for row in opening for metric in row.metrics or ()})
    surveys = map_forked(lambda section, _: _survey(section, digester, likely_rules), sections, path)
    if cut := next((number for number, each in enumerate(surveys, start=1) if each.notes), None):
        del surveys[cut:]  # the line may have been finished since, with more after it
    found, rules = _episode_rows(surveys), _rules(rule, {metric for each in surveys for metric in each.metrics})
    notes = [note for each in surveys for note in each.notes]
    if found.repeats:
        notes.append(f"{found.repeats} episodes were run again, as after a resume. Only the last one counts.")
    starts = [0, *accumulate(len(each.keys) for each in surveys)]

    def part(numbers: range) -> Part:
        first = bisect_right(starts, numbers.start) - 1

        def episodes() -> Iterator[Episode]:
            rows = chain.from_iterable(section(_Experience, []) for section in sections[first:])
            own = islice(rows, numbers.start - starts[first], numbers.stop - starts[first])  # a dump may be growing
            return _joined(zip(numbers, found.last_rows[numbers.start :].data, own, strict=False), rules)

        is_section = numbers == range(starts[first], starts[first + 1])
        is_digested = is_section and rules == likely_rules and found.are_whole_episodes(numbers)
        return Part(episodes, surveys[first].digest if is_digested else None)

    parts = [part(numbers) for numbers in found.divide(starts)]
    episodes = chain.from_iterable(each.episodes() for each in parts)
    return Dump(name, ", else ".join(map(str, rules)), episodes, notes, by_reward=rules is _BY_REWARD, parts=parts)


def _joined(rows: Iterable[tuple[int, int, _Experience]], rules: Sequence[SuccessRule]) -> Iterator[Episode]:
    """Yield each episode at its last row. Each row comes with its number, and the number of that last one."""
    pending: dict[int, list[_Experience]] = {}
    for number, last, row in rows:
        if number < last:
            pending.setdefault(last, []).append(row)
        elif number == last:
            earlier = pending.pop(last, None)
            yield _episode(sorted([*earlier, row], key=lambda each: each.eid.step) if earlier else (row,), rules)


def _episode(steps: Sequence[_Experience], rules: Sequence[SuccessRule]) -> Episode:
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
