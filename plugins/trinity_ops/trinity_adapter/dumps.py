"""Trinity's experiences, from its JSON Lines dump or its SQLite one."""

import json
import sqlite3
import struct
from array import array
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, field
from functools import partial
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import numpy as np

from trinity_ops.base.errors import OpsError
from trinity_ops.base.files import atomic_file
from trinity_ops.base.processes.forked import map_forked
from trinity_ops.base.readers.json_lines import Row, json_rows, row_batches, spans_of
from trinity_ops.base.readers.numpy_pickles import NUMPY
from trinity_ops.base.readers.pickles import load_pickle
from trinity_ops.config.success import SuccessRule
from trinity_ops.records.dump import EPISODES_A_BATCH, Batch, Digester, Dump, NotADump, Part
from trinity_ops.trinity_adapter.episode_rows import EpisodeRows
from trinity_ops.trinity_adapter.experiences import Experience, Heading, Judging, batch_of

RECORDED = "recorded"  # the key of a row under which our recorder adds its facts

# What Trinity's own workflows report success as. A reward above zero is not it: format alone earns 0.1.
_SUCCESS_METRICS = ("accuracy", "test_score", "score")
_BLOB_HEADER = struct.Struct("<4sBQQ")

_BY_REWARD = [SuccessRule("reward", 1)]

_AnyRow = TypeVar("_AnyRow", bound=Heading)
# Gives some of a dump's rows, a few at a time. It takes the type of row, and a list for its notes.
_Section = Callable[[Any, list[str]], Iterable[list[Any]]]


def read_json_lines(
    path: Path, rule: SuccessRule | None, above: SuccessRule | None = None, digester: Digester | None = None
) -> Dump:
    return _read("Trinity JSON Lines", path, _sections(path), rule, above, digester)


def read_sqlite(
    path: Path, rule: SuccessRule | None, above: SuccessRule | None = None, digester: Digester | None = None
) -> Dump:
    def section(row_type: type[_AnyRow], _: list[str]) -> Iterator[list[_AnyRow]]:
        rows = _sqlite_rows(path, row_type)
        return iter(lambda: list(islice(rows, EPISODES_A_BATCH)), [])

    return _read("Trinity SQLite", path, [section], rule, above, digester)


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
    return [partial(row_batches, path, span) for span in spans_of(path)]


@dataclass
class _Survey:
    """What tells the episodes of a section apart, and none of their text."""

    keys: "array[int]" = field(default_factory=lambda: array("q"))  # a fingerprint of each row's episode
    steps: "array[int]" = field(default_factory=lambda: array("q"))
    metrics: set[str] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)
    digest: Any = None  # of the rows, each taken for a whole episode

    def noting(self, batches: Iterable[list[_AnyRow]]) -> Iterator[list[_AnyRow]]:
        encode = msgspec.json.Encoder().encode
        for rows in batches:
            self.keys.fromlist([hash(encode((row.eid.batch, row.eid.task, row.eid.run))) for row in rows])
            self.steps.fromlist([row.eid.step for row in rows])
            self.metrics.update(*[row.metrics for row in rows if row.metrics])
            yield rows


def _survey(section: _Section) -> _Survey:
    survey = _Survey()
    for _ in survey.noting(section(Heading, survey.notes)):
        pass
    return survey


def _survey_and_digest(section: _Section, digester: Digester, judging: Judging) -> _Survey:
    """Survey a section. Most dumps have one row for each episode, so `digester` gets the rows as such on the way."""
    survey = _Survey()

    def batches() -> Iterator[Batch]:
        for rows in survey.noting(section(Experience, survey.notes)):
            if rows and rows[-1].eid.step:
                raise ValueError("the workflow is step-wise, so this is not worth going on with")
            yield batch_of(rows, judging, {})

    # A row that fails may prove to be superseded, or one step of many. If not, the second reading meets it again.
    with suppress(Exception):
        survey.digest = digester(batches())
        return survey
    return _survey(section)


def _episode_rows(surveys: list[_Survey]) -> EpisodeRows:
    keys, steps = b"".join(each.keys for each in surveys), b"".join(each.steps for each in surveys)
    return EpisodeRows(np.frombuffer(keys, np.int64), np.frombuffer(steps, np.int64))


def _rules(rule: SuccessRule | None, metrics: set[str]) -> list[SuccessRule]:
    return [rule] if rule else [SuccessRule(name, 1) for name in _SUCCESS_METRICS if name in metrics] or _BY_REWARD


def _read(
    name: str,
    path: Path,
    sections: list[_Section],
    rule: SuccessRule | None,
    above: SuccessRule | None,
    digester: Digester | None,
) -> Dump:
    """Find each episode's rows, so that a second reading need keep no text once it has passed them."""
    opening = islice(chain.from_iterable(_rows_from(sections, Heading)), 1)
    likely = Judging(_rules(rule, {metric for row in opening for metric in row.metrics or ()}), above)
    survey = partial(_survey_and_digest, digester=digester, judging=likely) if digester else _survey
    surveys = map_forked(lambda section, _: survey(section), sections, path)
    if cut := next((number for number, each in enumerate(surveys, start=1) if each.notes), None):
        del surveys[cut:]  # the line may have been finished since, with more after it
    found, rules = _episode_rows(surveys), _rules(rule, {metric for each in surveys for metric in each.metrics})
    notes = [note for each in surveys for note in each.notes]
    if found.repeats:
        notes.append(f"{found.repeats} episodes were run again, as after a resume. Only the last one counts.")
    starts = [0, *accumulate(len(each.keys) for each in surveys)]

    def part(numbers: range) -> Part:
        first = bisect_right(starts, numbers.start) - 1

        def batches() -> Iterator[Batch]:
            rows = _rows_from(sections[first:], Experience)
            return _joined(rows, starts[first], numbers, found, Judging(rules, above))

        is_section = numbers == range(starts[first], starts[first + 1])
        is_digested = is_section and rules == likely.rules and found.are_whole_episodes(numbers)
        return Part(batches, surveys[first].digest if is_digested else None)

    parts = [part(numbers) for numbers in found.divide(starts)]
    episodes = (episode for each in parts for batch in each.batches() for episode in batch.episodes)
    return Dump(name, ", else ".join(map(str, rules)), episodes, notes, by_reward=rules is _BY_REWARD, parts=parts)


def _rows_from(sections: list[_Section], row_type: type[_AnyRow]) -> Iterator[list[_AnyRow]]:
    return chain.from_iterable(section(row_type, []) for section in sections)


def _joined(
    batches: Iterable[list[Experience]], first: int, wanted: range, found: EpisodeRows, judging: Judging
) -> Iterator[Batch]:
    """Yield the episodes of the `wanted` rows, each at its last row. The batches start at row `first`."""
    pending: dict[int, list[Experience]] = {}
    last_rows = found.last_rows.data
    for rows in batches:
        endings, steps = list[Experience](), {}
        for number in range(max(first, wanted.start), min(first + len(rows), wanted.stop)):
            row, last = rows[number - first], last_rows[number]
            if number < last:
                pending.setdefault(last, []).append(row)
            elif number == last:
                if earlier := pending.pop(last, None):
                    steps[len(endings)] = own = sorted([*earlier, row], key=lambda each: each.eid.step)
                    row = own[-1]
                endings.append(row)
        if endings:
            yield batch_of(endings, judging, steps)
        if (first := first + len(rows)) >= wanted.stop:
            return


def _sqlite_rows(path: Path, row_type: type[_AnyRow]) -> Iterator[_AnyRow]:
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
