"""A large dump is read in parts, side by side. Here the parts are made small instead."""

import gzip
import math
import os
import random

import pytest

from tests.support.dumps import trinity_row
from trinity_ops.base.errors import OpsError
from trinity_ops.base.readers import json_lines
from trinity_ops.stages.analyze.dumps import open_dump
from trinity_ops.stages.analyze.part_tally import tally_of

pytestmark = pytest.mark.lengthy


@pytest.fixture(autouse=True)
def small_parts(monkeypatch):
    monkeypatch.setattr(json_lines, "SPAN_BYTES", 1000)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(3))


def some_rows(chance):
    most_steps, metrics = chance.choice([1, 3]), chance.choice([["score"], ["format"], ["format", "accuracy"]])
    rows = [
        trinity_row(
            number % 4,
            step,
            chance.choice([0, 1, chance.random(), math.nan]),
            batch=number // 12,
            task=number // 4 % 3,
            text="ab" * chance.randrange(9),
            **{chance.choice(metrics): chance.choice([0, 1, None])},
        )
        for number in range(50)
        for step in range(chance.randint(1, most_steps))
    ]
    return rows + chance.choice([[], rows[20:30]]) + chance.choice([[], ['{"eid": {"ba']])


@pytest.mark.parametrize("seed", range(12))
def test_parts_change_no_figure_and_no_row_of_the_table(tmp_path, analysed, seed):
    chance = random.Random(seed)
    text, threshold = "".join(some_rows(chance)), chance.choice([None, None, 0.4])
    (divided := tmp_path / "d.jsonl").write_text(text)
    (whole := tmp_path / "d.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert len(open_dump(whole).parts) == 1 < len(open_dump(divided).parts)

    def results(dump, table=None):
        found = analysed(dump, threshold=threshold, table=table).model_dump_json()
        return (found + (table.read_text() if table else "")).replace(".gz", "")

    assert results(divided, tmp_path / "a.csv") == results(whole, tmp_path / "b.csv")
    assert results(divided) == results(whole)
    assert results(whole, tmp_path / "b.csv").startswith(results(whole))


def test_only_the_parts_that_a_resume_touched_are_read_twice(tmp_path):
    rows = [trinity_row(run, score=1) for run in range(100)]
    (dump := tmp_path / "d.jsonl").write_text("".join([*rows, rows[50]]))
    assert [part.digest is None for part in open_dump(dump, digester=tally_of).parts].count(True) == 1


def test_a_fault_in_a_late_part_names_its_line_unless_the_episode_was_run_again(tmp_path, analysed):
    rows, dump = [trinity_row(run, score=1) for run in range(100)], tmp_path / "d.jsonl"
    dump.write_text("".join([*rows, trinity_row(100, reward="much"), *rows[:20]]))
    with pytest.raises(OpsError, match="Line 101 of"):
        analysed(dump)
    dump.write_text("".join([trinity_row(70, score="high"), *rows]))
    assert analysed(dump).successes == 100


def test_rows_that_arrive_after_a_dump_was_opened_are_left_out(tmp_path):
    text = "".join(trinity_row(run) for run in range(50))
    (dump := tmp_path / "d.jsonl").write_text(text[:-9])
    opened = open_dump(dump)
    dump.write_text(text + trinity_row(50))
    assert [episode.sample for episode in opened.episodes] == list(range(49))
