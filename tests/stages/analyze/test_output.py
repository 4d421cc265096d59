import csv
import json
import re
from collections import Counter
from itertools import combinations
from statistics import fmean

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import trinity_ops
from tests.support.dumps import conversation, save_dataproto, trinity_row
from trinity_ops.reports.charts import round_ticks
from trinity_ops.stages.analyze.tally import pass_at_k

HOSTILE = '=cmd|"x"!A1 <script>alert(1)</script> \x1b[2J \ud83d'


@pytest.fixture
def dump(tmp_path):
    rows = (trinity_row(run, reward=run, batch=batch, text=HOSTILE) for batch in (1, 2) for run in (0, 1))
    (tmp_path / "dump.jsonl").write_text("".join(rows))
    return tmp_path / "dump.jsonl"


def test_a_models_text_stays_text_in_the_terminal_the_page_and_the_table(dump, tmp_path):
    done = trinity_ops("analyze", dump, "--html", tmp_path / "a.html", "--table", tmp_path / "a.csv")
    assert "2 of 4 episodes solved (50.0%)" in done.stdout and "█" in done.stdout and "\x1b" not in done.stdout
    assert re.search("turn one: +yes", done.stdout) and re.search("earlier response: +3 of 4", done.stdout)
    page = (tmp_path / "a.html").read_text()
    assert "<script>alert" not in page and "&lt;script&gt;" in page and page.count("<polyline") == 2
    assert not re.search(r"(src|href)=|url\(|@import", page)
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        rows = list(csv.DictReader(file))
    assert [row["success"] for row in rows] == ["False", "True"] * 2 and rows[0]["response"].startswith("'=cmd")


def test_json_and_parquet_for_several_dumps(dump, tmp_path):
    (tmp_path / "empty.jsonl").touch()
    found = json.loads(trinity_ops("analyze", tmp_path, "--json", "--table", tmp_path / "a.parquet").stdout)
    assert (found["episodes"], found["successes"], found["turns"]) == (4, 2, {"success": {"1": 2}, "failure": {"1": 2}})
    assert found["dumps"]["empty.jsonl"]["episodes"] == 0
    table = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pydict()
    assert (table["step"], table["reward"]) == ([1, 1, 2, 2], [0, 1, 0, 1]) and table["response"][0].startswith("=cmd")


def test_the_table_has_each_formats_prompt_reference_and_metrics(tmp_path, analysed):
    def first_row(path):
        analysed(path, table=tmp_path / "a.parquet")
        row = pyarrow.parquet.read_table(tmp_path / "a.parquet").to_pylist()[0]
        return row["prompt"], row["reference"], json.loads(row["metrics"] or "{}")

    step = {"input": "2+2?", "output": "4", "gts": 4, "score": 1, "step": 3, "acc": True, "pred": "4"}
    (tmp_path / "3.jsonl").write_text(json.dumps(step))
    assert first_row(tmp_path / "3.jsonl") == ("2+2?", "4", {"acc": 1, "score": 1})
    (tmp_path / "output_0.json").write_text(json.dumps({"query": "2+2?", "answer": "4", "direct_output": "4"}))
    assert first_row(tmp_path / "output_0.json") == ("2+2?", "4", {})
    (tmp_path / "trinity.jsonl").write_text(trinity_row(0, score=1, odd=float("nan"), words="text"))
    assert first_row(tmp_path / "trinity.jsonl") == ("", None, {"score": 1, "odd": None, "words": None})


def test_no_successes_and_no_episodes_are_said(dump, tmp_path):
    assert "there are no successes" in trinity_ops("analyze", dump, "--threshold=5").stdout
    dump.write_text("")
    assert "no finished episodes" in trinity_ops("analyze", dump, "--html", tmp_path / "a.html").stdout


@given(st.integers(2, 7).flatmap(lambda n: st.lists(st.lists(st.booleans(), min_size=n, max_size=n), min_size=1)))
def test_pass_at_k_is_the_share_of_all_choices_of_k_that_hold_a_success(groups):
    found = pass_at_k(Counter((len(group), sum(group)) for group in groups))
    assert {1, 2, len(groups[0])} <= found.keys()
    for k, value in found.items():
        assert value == pytest.approx(fmean(any(chosen) for group in groups for chosen in combinations(group, k)))


@given(st.floats(-1e12, 1e12), st.floats(0, 1e12))
def test_a_charts_ticks_are_few_and_enclose_its_values(low, span):
    ticks, slack = round_ticks(low, low + span), 1e-9 * (abs(low) + span) + 1e-300
    assert 2 <= len(ticks) <= 8 and ticks[0] - slack <= low <= low + span <= ticks[-1] + slack


@pytest.mark.lengthy
def test_a_pickles_table_has_its_ground_truth_and_metrics(tmp_path, analysed):
    columns = {"reward_model": [{"ground_truth": "4"}], "metrics": [{"Sokoban/success": 1.0, "name": "x"}]}
    analysed(
        save_dataproto(tmp_path / "a.pkl", [1], messages_list=[conversation(2)], **columns), table=tmp_path / "a.csv"
    )
    with (tmp_path / "a.csv").open(encoding="utf-8-sig") as file:
        (row,) = csv.DictReader(file)
    assert (row["prompt"], row["reference"]) == ("Push the box.\nState: #_P", "4")
    assert (json.loads(row["metrics"]), json.loads(row["messages"])) == ({"Sokoban/success": 1}, conversation(2))
