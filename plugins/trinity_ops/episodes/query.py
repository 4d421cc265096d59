"""Filter, search, sort and page episode tables. No filter is ever parsed as a query language or a pattern.

The filters read only their own narrow columns. Text is read a row group at a time, and only where a row still counts.
"""

import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyarrow import compute, parquet

from trinity_ops.base.errors import OpsError, unknown_name
from trinity_ops.episodes.filters import Filters
from trinity_ops.records.episode import Episode
from trinity_ops.stages.analyze.episode_table import episode_of

THREADS = min(4, os.cpu_count() or 1)
EXCERPT_CHARACTERS = 160

_OUTCOMES = {True: "solved", False: "failed", None: "unknown"}
# The column that each filter and each order reads.
_EQUAL = {"set": "taskset"} | {name: name for name in ("dump", "task", "episode", "truncated", "disputed")}
_RANGES = {"step": "step", "reward": "reward", "turns": "turns"}
_RANGES |= {"tokens": "response_tokens", "characters": "response_characters"}
_SORTED_BY = {"step": "step", "reward": "reward", "turns": "turns", "length": "response_characters"}
_SEARCHED = ("prompt", "response", "reference", "error")

Rows = NDArray[np.intp]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Found:
    """An episode, and where it is."""

    run: str
    dump: str
    number: int
    episode: Episode
    response_characters: int | None

    @property
    def name(self) -> str:
        return f"{self.dump}:{self.number}"

    @property
    def outcome(self) -> str:
        return "error" if self.episode.error else _OUTCOMES[self.episode.success]

    def facts(self) -> dict[str, str]:
        """Return what is known of the episode in words, for the terminal and the page alike."""
        episode = self.episode
        known = {
            "Step": episode.step,
            "Sample": episode.sample,
            "Reward": episode.reward,
            "Turns": episode.turns,
            "Response tokens": episode.response_tokens,
            "Response characters": self.response_characters,
            "Ran into a length limit": episode.truncated,
            "Kept to the format": episode.well_formed,
            "Disputed": episode.disputed or None,
            **{f"Metric {name}": value for name, value in episode.metrics.items()},
        }
        return {label: _in_words(value) for label, value in known.items() if value is not None}

    def excerpt(self, search: str | None, width: int = EXCERPT_CHARACTERS) -> tuple[str, str, str]:
        """Return the text before, in and after the first match of `search`, or else the end of the response."""
        episode = self.episode
        if search:
            contents = [message["content"] for message in episode.messages]
            for text in filter(None, [episode.response(), *contents, episode.reference, episode.error]):
                if match := re.search(re.escape(search), text, re.IGNORECASE):
                    before, after = text[: match.start()], text[match.end() :]
                    return _ending(before, width // 2), match[0], _opening(after, width // 2)
        return _ending(episode.error or episode.response(), width), "", ""


def _opening(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[:width]}…"


def _ending(text: str, width: int) -> str:
    return text if len(text) <= width else f"…{text[-width:]}"


def _in_words(value: float) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    return f"{value:,}" if isinstance(value, int) else f"{value:.6g}"


class EpisodeTable:
    """A table that `episode_table` wrote. It stays readable after its file is removed."""

    def __init__(self, run: str, file: BinaryIO) -> None:
        self.run = run
        with file:  # Arrow's own file reads from several threads at once
            self._file = pa.OSFile(f"/dev/fd/{file.fileno()}")
        self._metadata = parquet.read_metadata(self._file)
        sizes = [self._metadata.row_group(group).num_rows for group in range(self._metadata.num_row_groups)]
        self._starts = np.cumsum([0, *sizes])
        self._columns: dict[str, Any] = {}

    def __len__(self) -> int:
        return int(self._metadata.num_rows)

    def column(self, name: str) -> Any:
        if name not in self._columns:
            self._columns[name] = self._reader().read([name], use_threads=False)[name]
        return self._columns[name]

    def values(self, column: str) -> list[str]:
        return list(compute.unique(self.column(column)).to_pylist())

    def matching(self, filters: Filters) -> Rows:
        mask = np.ones(len(self), dtype=bool)
        for condition in self._conditions(filters):
            mask &= _as_mask(condition)
        rows = np.flatnonzero(mask)
        if not filters.search:
            return rows
        with ThreadPoolExecutor(THREADS) as pool:
            found = pool.map(partial(self._search, filters.search), self._by_group(rows))
            return np.concatenate([rows[:0], *found])

    def read(self, rows: Rows) -> list[Found]:
        """Return the episodes of these rows, in their order."""
        found = {}
        for group, own in self._by_group(np.sort(rows)):
            table = self._reader().read_row_group(group, use_threads=False)
            for number, row in zip(own.tolist(), table.take(own - self._starts[group]).to_pylist(), strict=True):
                found[number] = Found(
                    self.run, row["dump"], row["episode"], episode_of(row), row["response_characters"]
                )
        return [found[number] for number in rows.tolist()]

    def _reader(self) -> Any:
        """Return a reader for one thread."""
        return parquet.ParquetFile(self._file, metadata=self._metadata, pre_buffer=False)

    def _conditions(self, filters: Filters) -> Iterator[Any]:
        for name, column in _EQUAL.items():
            if (value := getattr(filters, name)) is not None:
                yield compute.equal(self.column(column), value)
        for name, column in _RANGES.items():
            if span := getattr(filters, name):
                numbers = self.column(column).cast(pa.float64(), safe=False)
                yield compute.and_(compute.greater_equal(numbers, span.low), compute.less_equal(numbers, span.high))
        if filters.outcome == "error":
            yield self.column("error").is_valid()
        elif filters.outcome:
            yield self.column("error").is_null()
            success, is_solved = self.column("success"), filters.outcome == "solved"
            yield success.is_null() if filters.outcome == "unknown" else compute.equal(success, is_solved)

    def _by_group(self, rows: Rows) -> Iterator[tuple[int, Rows]]:
        """Yield each row group that holds any of these ascending rows, with its own."""
        for group, own in enumerate(np.split(rows, np.searchsorted(rows, self._starts[1:-1]))):
            if len(own):
                yield group, own

    def _search(self, text: str, candidates: tuple[int, Rows]) -> Rows:
        group, rows = candidates
        table = self._reader().read_row_group(group, [*_SEARCHED, "messages"], use_threads=False)

        def holds_text(column: Any) -> Mask:
            return _as_mask(compute.match_substring(column, text, ignore_case=True))

        mask = np.logical_or.reduce([holds_text(table[name]) for name in _SEARCHED])
        messages = table["messages"].combine_chunks()
        conversations = compute.list_parent_indices(messages).to_numpy()
        mask[conversations[holds_text(messages.flatten().field("content"))]] = True
        found: Rows = rows[mask[rows - self._starts[group]]]
        return found


def _as_mask(condition: Any) -> Mask:
    return np.asarray(condition.fill_null(False), dtype=bool)


@dataclass(frozen=True)
class Tally:
    """The outcomes of the matching episodes of one run, dump and step."""

    run: str
    dump: str
    step: int | None
    judged: int
    solved: int
    reward: float | None


class Selection:
    """The episodes of some tables that pass the filters, in the filters' order."""

    def __init__(self, tables: Sequence[EpisodeTable], filters: Filters) -> None:
        self._tables = tables
        self._matches = [table.matching(filters) for table in tables]
        self._rows = np.concatenate([np.empty(0, np.intp), *self._matches])
        self._owners = np.repeat(np.arange(len(tables)), [len(rows) for rows in self._matches])
        if filters.sort and len(self):
            values = self._column(_SORTED_BY[filters.sort.lstrip("-")])
            order = compute.array_sort_indices(values, "descending" if filters.sort[0] == "-" else "ascending")
            self._rows, self._owners = self._rows[order.to_numpy()], self._owners[order.to_numpy()]

    def __len__(self) -> int:
        return len(self._rows)

    def headline(self) -> str:
        if not len(self):
            return "No episode matches"
        success = self._column("success")
        judged, solved = len(success) - success.null_count, compute.sum(success).as_py()
        matches = "1 episode matches" if len(self) == 1 else f"{len(self):,} episodes match"
        if not judged:
            return matches
        known = "" if judged == len(self) else f" of the {judged:,} with an outcome"
        return f"{matches}; {solved:,}{known} solved ({solved / judged:.1%})"

    def page(self, offset: int, limit: int) -> list[Found]:
        rows, owners = self._rows[offset : offset + limit], self._owners[offset : offset + limit]
        read = {owner: iter(self._tables[owner].read(rows[owners == owner])) for owner in set(owners.tolist())}
        return [next(read[owner]) for owner in owners.tolist()]

    def tallies(self) -> list[Tally]:
        """Count the episodes by run, dump and step."""
        tallies = []
        sums = [("success", "count"), ("success", "sum"), ("reward", "mean")]
        for table, rows in zip(self._tables, self._matches, strict=True):
            own = pa.table({name: table.column(name) for name in ("dump", "step", "success", "reward")}).take(rows)
            for row in own.group_by(["dump", "step"], use_threads=False).aggregate(sums).to_pylist():
                counts = row["success_count"], row["success_sum"] or 0
                tallies.append(Tally(table.run, row["dump"], row["step"], *counts, row["reward_mean"]))
        return tallies

    def _column(self, name: str) -> Any:
        """Return a column's values for the matches, in the tables' order."""
        own = zip(self._tables, self._matches, strict=True)
        return pa.concat_arrays([table.column(name).take(rows).combine_chunks() for table, rows in own])


def check_names(tables: Sequence[EpisodeTable], filters: Filters) -> None:
    """Refuse a dump or a set that no table has, which would otherwise look like one with no such episodes."""
    for name in ("dump", "set"):
        if (wanted := getattr(filters, name)) is not None:
            known = {value for table in tables for value in table.values(_EQUAL[name])}
            if known and wanted not in known:
                raise OpsError(unknown_name(name, wanted, known))
