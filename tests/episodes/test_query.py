import random
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.explored import HOSTILE
from trinity_ops.episodes.filters import Filters
from trinity_ops.episodes.query import EpisodeTable, Selection
from trinity_ops.records.episode import Episode
from trinity_ops.reports import table_files
from trinity_ops.stages.analyze.episode_table import episode_table

TEXTS = ["Émile went UP", "a.c", "abc", HOSTILE, "two\nlines", "nul\0byte"]


def made_up(chance, number):
    roles = chance.choice([["user", "assistant"], ["system", "user", "assistant", "user", "assistant"]])
    error = chance.choice([None] * 5 + ["Timeout"])
    return Episode(
        taskset=chance.choice(["easy", "hard"]),
        task=str(chance.randrange(3)),
        sample=number,
        step=chance.choice([None, 1, 2, 3]),
        success=None if error else chance.choice([True, False, None]),
        reward=chance.choice([None, -1.0, 0.1, 1.0]),
        error=error,
        response_tokens=chance.choice([None, 1, 2, 3]),
        truncated=chance.choice([None, True, False]),
        disputed=chance.random() < 0.3,
        metrics={"score": 0.5},
        reference=chance.choice([None, "forty-two"]),
        messages=[{"role": role, "content": chance.choice(TEXTS)} for role in roles],
    )


def table_of(run, episodes):
    with tempfile.TemporaryDirectory() as scratch, pytest.MonkeyPatch.context() as patch:
        patch.setattr(table_files, "ROWS_A_GROUP", 16)
        with episode_table(path := Path(scratch, "a.parquet"), table_files.table_writer(path)) as add_row:
            for episode in episodes:
                add_row("dump", episode)
        return EpisodeTable(run, path.open("rb"))


@pytest.fixture(scope="module")
def explored():
    chance = random.Random(0)
    episodes = [made_up(chance, number) for number in range(120)]
    return episodes, [table_of("one", episodes[:70]), table_of("empty", []), table_of("two", episodes[70:])]


def passes(episode, filters):
    def within(value, span):
        return span is None or (value is not None and span.low <= value <= span.high)

    outcome = "error" if episode.error else {True: "solved", False: "failed", None: "unknown"}[episode.success]
    texts = [*(message["content"] for message in episode.messages), episode.reference or "", episode.error or ""]
    equal = {"set": episode.taskset, "task": episode.task, "outcome": outcome}
    equal |= {"truncated": episode.truncated, "disputed": episode.disputed}
    return (
        all(getattr(filters, name) in (None, value) for name, value in equal.items())
        and within(episode.step, filters.step)
        and within(episode.reward, filters.reward)
        and within(episode.response_tokens, filters.tokens)
        and within(len(episode.response()), filters.characters)
        and any((filters.search or "").lower() in text.lower() for text in texts)
    )


CHOICES = {
    "set": ["easy", "' OR 1=1 --"],
    "task": ["1"],
    "outcome": ["solved", "failed", "unknown", "error"],
    "step": ["2", "2..", "..1"],
    "reward": ["0.1", "..0", "-1..0.1"],
    "tokens": ["2.."],
    "characters": ["..13", "20.."],
    "truncated": ["true", "false"],
    "disputed": ["true", "false"],
    "search": ["émile WENT up", "a.c", "%_(\\", "'; DROP", "o\nl", "\0", "FORTY", "timeout", "assistant", "\\E.*"],
    "sort": ["reward", "-reward", "step", "-step"],
}
one_filter = st.sampled_from([(name, value) for name, values in CHOICES.items() for value in values])


@settings(max_examples=120)
@given(st.lists(one_filter, max_size=3), st.integers(0, 5))
def test_a_query_gives_what_a_plain_loop_does(explored, chosen, offset):
    (episodes, tables), filters = explored, Filters.parse(dict(chosen))
    expected = [episode for episode in episodes if passes(episode, filters)]
    if filters.sort:
        field, sign = filters.sort.lstrip("-"), -1 if filters.sort[0] == "-" else 1
        expected.sort(key=lambda each: (getattr(each, field) is None, sign * (getattr(each, field) or 0)))
    selection = Selection(tables, filters)
    assert len(selection) == len(expected)
    assert [found.episode for found in selection.page(offset, 40)] == expected[offset:][:40]
    assert sum(tally.solved for tally in selection.tallies()) == sum(bool(each.success) for each in expected)


def test_an_unknown_outcome_is_not_counted_as_a_failure():
    outcomes = [Episode(taskset="t", task=0, success=success) for success in (True, False, None, None)]
    tables = [table_of("run", outcomes)]
    assert Selection(tables, Filters()).headline() == "4 episodes match; 1 of the 2 with an outcome solved (50.0%)"
    assert Selection(tables, Filters(outcome="unknown")).headline() == "2 episodes match"


def test_a_transcript_keeps_reasoning_and_tool_calls():
    call = {"function": {"name": "add", "arguments": {"a": 1}}}
    messages = [{"role": "assistant", "content": None, "reasoning_content": "hm", "tool_calls": [call]}]
    messages.append({"role": "tool", "content": [{"type": "text", "text": "2"}, {"type": "image"}]})
    (found,) = Selection([table_of("run", [Episode(taskset="t", task=0, messages=messages)])], Filters()).page(0, 1)
    contents = [message["content"] for message in found.episode.messages]
    assert contents == ['<think>hm</think>\n\n[tool call] add({"a": 1})', "2[image]"]
