"""One attempt by a model at one task: the type that evaluation, analysis and reports share."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from trinity_ops.base.readers.json_lines import json_rows

Message = dict[str, Any]


class Episode(msgspec.Struct, kw_only=True):
    """One attempt at one task. It is not a pydantic model, as a night has half a million of them."""

    taskset: str
    task: int | str  # its row in the taskset, or whatever else a dump knows its problem by
    sample: int = 0
    step: int | None = None  # of training
    group: int | str | None = None  # shared by the episodes of a step that compete. Default: those of one task
    # None with `error`, as an episode that could not be run is not a wrong answer, and where a dump does not tell.
    success: bool | None = None
    reward: float | None = None
    error: str | None = None
    turns: int | None = None
    response_tokens: int | None = None
    truncated: bool | None = None  # a prompt or a reply ran into its length limit
    well_formed: bool | None = None  # kept to the benchmark's format, which success does not ask for
    disputed: bool = False  # the training reward and the verifier disagree about success
    verifier_timed_out: bool = False
    vote: str | None = None  # its final answer in one spelling, for maj@k. Empty if it gave none; None with no verifier
    unstated: list[str] = []  # the settings that the endpoint would not take
    metrics: dict[str, float] = {}
    messages: list[Message] = []
    reference: str | None = None  # the task's right answer, where it has one and the dump tells it
    weights: str | None = None  # the digest of the weights that made it, where known

    def response(self) -> str:
        return "\n".join([text_of(message) for message in self.messages if message.get("role") == "assistant"])

    def line(self) -> bytes:
        return msgspec.json.encode(self) + b"\n"


def read_episodes(path: Path, notes: list[str] | None = None) -> Iterator[Episode]:
    """Yield the episodes that `evaluate` wrote. A last line that a crash cut off is left out, and noted in `notes`."""
    return json_rows(path, Episode, [] if notes is None else notes)


def text_of(message: Message) -> str:
    """Return a message's text. Its content may be a list of parts, some of them images."""
    content = message.get("content")
    if isinstance(content, list):
        return "".join(part["text"] if isinstance(part, dict) and "text" in part else "[image]" for part in content)
    return content if isinstance(content, str) else ""
