"""One row for each episode, as CSV or Parquet. It holds all that the episode explorer shows."""

import json
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from trinity_ops.base.processes.forked import map_forked
from trinity_ops.base.readers.json_values import with_whole_characters
from trinity_ops.records.dump import Batch, Digester, Dump, Part, finite
from trinity_ops.records.episode import Episode, Message, text_of
from trinity_ops.reports.table_files import MESSAGES, Cells, Writer

COLUMNS = {
    "dump": "string",
    "episode": "int64",  # its place in the dump, from 0
    "taskset": "string",
    "task": "string",
    "sample": "int64",
    "step": "int64",
    "success": "bool",
    "reward": "double",
    "turns": "int64",
    "response_tokens": "int64",
    "response_characters": "int64",
    "truncated": "bool",
    "well_formed": "bool",
    "disputed": "bool",
    "error": "string",
    "prompt": "string",
    "response": "string",
    "reference": "string",
    "metrics": "string",  # a JSON object, as each workflow has its own
    "messages": MESSAGES,  # empty where the prompt and the response are the whole conversation
}
_ONE_EXCHANGE: tuple[list[str], ...] = (["user", "assistant"], ["assistant"], [])
_PLAIN_FIELDS = set(Episode.__struct_fields__) - {"messages", "metrics"}


class TableRows:
    """Adds episodes to a table. Call it with a dump's name and an episode."""

    def __init__(self, write: Callable[[Cells], Any]) -> None:
        self._write = write
        self._counts = Counter[str]()

    def __call__(self, name: str, episode: Episode) -> None:
        self._add(name, [_cells(episode)])

    def add_dump(self, name: str, dump: Dump, digester: Digester = lambda batches: deque(batches, 0)) -> list[Any]:
        """Add a dump's episodes, reading its parts side by side. Return what `digester` makes of each part."""

        def read(part: Part, send: Callable[[list[Cells]], None]) -> Any:
            return digester(_sending(part.batches(), send))

        return map_forked(read, dump.divided(), name, partial(self._add, name))

    def _add(self, name: str, rows: list[Cells]) -> None:
        for number, cells in enumerate(rows, start=self._counts[name]):
            self._write([name, number, *cells])
        self._counts[name] += len(rows)


@contextmanager
def episode_table(path: Path, writer: Writer) -> Iterator[TableRows]:
    with writer(path, COLUMNS) as write:
        yield TableRows(write)


def _sending(batches: Iterable[Batch], send: Callable[[list[Cells]], None]) -> Iterator[Batch]:
    for batch in batches:
        send(list(map(_cells, batch.episodes)))
        yield batch


def _cells(episode: Episode) -> Cells:
    """Return an episode's row, without its dump and its place in it."""
    roles = [str(message.get("role")) for message in episode.messages]
    texts = [with_whole_characters(_whole_text(message)) for message in episode.messages]
    prompt = texts[: roles.index("assistant")] if "assistant" in roles else texts
    response = "\n".join([text for role, text in zip(roles, texts, strict=True) if role == "assistant"])
    messages = None
    if roles not in _ONE_EXCHANGE:
        named = zip(with_whole_characters(roles), texts, strict=True)
        messages = [{"role": role, "content": text} for role, text in named]
    metrics = {with_whole_characters(name): finite(value) for name, value in episode.metrics.items()}
    return [
        with_whole_characters(episode.taskset),
        with_whole_characters(str(episode.task)),
        episode.sample,
        episode.step,
        episode.success,
        episode.reward,
        episode.turns,
        episode.response_tokens,
        len(response) if roles else None,
        episode.truncated,
        episode.well_formed,
        episode.disputed,
        episode.error,
        "\n".join(prompt) if prompt else None,
        response,
        with_whole_characters(episode.reference),
        msgspec.json.encode(metrics, order="sorted").decode() if metrics else None,
        messages,
    ]


def _whole_text(message: Message) -> str:
    """Return a message's text, with the reasoning before it and the tool calls after it."""
    reasoning, calls = message.get("reasoning_content"), message.get("tool_calls")
    text = text_of(message)
    if reasoning and isinstance(reasoning, str):
        text = f"<think>{reasoning}</think>\n{text}"
    if calls and isinstance(calls, list):
        text = "\n".join(filter(None, [text, *map(_call_text, calls)]))
    return text


def _call_text(call: Any) -> str:
    function = call.get("function", call) if isinstance(call, dict) else None
    if not isinstance(function, dict):
        return "[tool call]"
    arguments = function.get("arguments", "")
    shown = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False, default=str)
    return f"[tool call] {function.get('name')}({shown})"


def episode_of(row: dict[str, Any]) -> Episode:
    """Return the episode of a table's row. The tables of earlier releases have fewer columns."""
    exchange = {"user": row.get("prompt"), "assistant": row["response"]}
    messages = row.get("messages") or [{"role": role, "content": text} for role, text in exchange.items() if text]
    plain = {name: row[name] for name in row.keys() & _PLAIN_FIELDS}
    episode = msgspec.convert(plain, Episode)
    episode.messages, episode.metrics = messages, json.loads(row.get("metrics") or "{}")
    return episode
