"""Episodes for a terminal. A model's control codes never reach it."""

from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
from rich.table import Column

from trinity_ops.base.errors import printable
from trinity_ops.episodes.query import Found
from trinity_ops.reports.tables import table_lines
from trinity_ops.stages.analyze.episode_table import COLUMNS

EXCERPT_WIDTH = 80


def describe_list(page: Sequence[Found], search: str | None, *, with_runs: bool) -> list[str]:
    columns = [Column(name) for name in (*["run"] * with_runs, "episode", "set", "task")]
    columns += [Column("step", justify="right"), Column("outcome")]
    columns += [Column(name, justify="right") for name in ("reward", "turns", "tokens")]
    rows = []
    for found in page:
        episode = found.episode
        outcome = found.outcome + (", disputed" if episode.disputed else "")
        numbers = [_number(each) for each in (episode.reward, episode.turns, episode.response_tokens)]
        excerpt = " ".join("".join(found.excerpt(search, EXCERPT_WIDTH)).split())
        place = [*[found.run] * with_runs, found.name, episode.taskset, str(episode.task), _number(episode.step)]
        rows.append([*place, outcome, *numbers, excerpt])
    return table_lines([*columns, Column("match" if search else "response ends")], rows)


def describe_transcript(found: Found) -> list[str]:
    episode = found.episode
    lines = [f"{found.run} {found.name}: task {episode.task} of {episode.taskset}, {found.outcome}"]
    lines += table_lines([Column(), Column()], [(f"{label}:", text) for label, text in found.facts().items()], indent=2)
    for message in episode.messages:
        lines += _section(message["role"], message["content"])
    if episode.error:
        lines += _section("error", episode.error)
    lines += _section("reference answer", "not recorded" if episode.reference is None else episode.reference)
    return [printable(line) for line in lines]


def _section(title: str, text: str) -> Iterable[str]:
    """Indent the text, so that none of its lines can pass for a heading."""
    return ["", f"[{title}]", *(f"  {line}" for line in text.expandtabs(4).splitlines())]


def _number(value: float | None) -> str:
    return "" if value is None else str(value) if isinstance(value, int) else f"{value:.4g}"


def as_json(found: Found) -> dict[str, Any]:
    fields = msgspec.structs.asdict(found.episode)
    kept = {name: value for name, value in fields.items() if name in COLUMNS}
    return {"run": found.run, "dump": found.dump, "episode": found.number, **kept}
