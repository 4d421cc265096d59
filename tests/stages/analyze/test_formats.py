import json
import math
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import DATA
from tests.support.dumps import trinity_row
from tests.support.seaweed import BUCKET
from trinity_ops.base.errors import OpsError
from trinity_ops.records.episode import Episode
from trinity_ops.stages.analyze.analyze import analyze
from trinity_ops.stages.analyze.dumps import open_dump
from trinity_ops.stages.analyze.tally import analyze_dump


def written(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def test_both_dumps_of_a_real_trinity_run_agree(analysed):
    lines, database = (analysed(DATA / "rollouts" / name) for name in ("trinity.jsonl", "trinity.db"))
    assert (lines.episodes, lines.successes, lines.success_rule) == (24, 3, "accuracy >= 1")
    assert lines.model_dump(exclude={"format"}) == database.model_dump(exclude={"format"})


def test_a_format_reward_is_not_success_and_scattered_steps_are_one_episode(tmp_path, analysed):
    text = trinity_row(1, 2, 1.0, score=1.0) + trinity_row(0, score=0.1) + trinity_row(1, 0) + trinity_row(1, 1)
    dump = written(tmp_path / "dump.jsonl", text)
    assert analysed(dump).turns.model_dump() == {"success": {3: 1}, "failure": {1: 1}}
    assert (analysed(dump, threshold=0).successes, analysed(dump, threshold=0).success_rule) == (2, "reward > 0")


@pytest.mark.parametrize("ending", ["\r\n", "\r", "\n\n"])
def test_line_endings_and_a_byte_order_mark_change_nothing(tmp_path, analysed, ending):
    (tmp_path / "dump").write_bytes(("\ufeff" + trinity_row(0) + trinity_row(1.0)).replace("\n", ending).encode())
    assert analysed(tmp_path / "dump").episodes == 2


def test_the_games_own_counts_of_turns(tmp_path, analysed):
    lake = trinity_row(0, reward=1, test_score=0, env_done=1, env_steps=4) + trinity_row(1, test_score=1, env_steps=2)
    house = trinity_row(0, reward=1, env_rounds=6) + trinity_row(1, reward=-0.1, env_rounds=29)
    assert analysed(written(tmp_path / "lake", lake)).turns.model_dump() == {"success": {2: 1}, "failure": {4: 1}}
    assert analysed(written(tmp_path / "house", house)).turns.model_dump() == {"success": {7: 1}, "failure": {30: 1}}


def test_what_trinitys_own_dump_does_not_tell_is_unknown(tmp_path, analysed):
    found = analysed(written(tmp_path / "dump.jsonl", trinity_row(0, reward=1) + trinity_row(1, reward=1, text=None)))
    assert (found.truncated, found.turns.success, found.all_successes_on_turn_one) == (None, {1: 1}, None)
    assert (found.facts()["Ran into a length limit"], found.facts()["Turns"]) == (
        "unknown",
        "unknown for 1 of 2 (50.0%)",
    )


def test_after_a_resume_only_the_last_play_counts(tmp_path, analysed):
    text = trinity_row(0, 0, 1) + trinity_row(0, 1, 1) + trinity_row(0, 0, math.nan, batch=2) + trinity_row(0, 0, 0)
    found = analysed(written(tmp_path / "dump.jsonl", text))
    assert (found.episodes, found.successes, found.turns.failure, found.mean_reward) == (2, 0, {1: 1}, 0)
    assert "1 episodes were run again" in found.notes[0]


@pytest.mark.parametrize("kind", ["jsonl", "db"])
def test_memory_does_not_grow_with_the_text(tmp_path, kind):
    import sqlite3

    import torch
    from trinity.common.experience import EID, Experience

    dump, texts = tmp_path / f"dump.{kind}", [f"{run} " * 50_000 for run in range(200)]
    if kind == "jsonl":
        dump.write_text("".join(trinity_row(run, text=text) for run, text in enumerate(texts)))
    else:
        with sqlite3.connect(dump) as database:
            database.executescript(
                "CREATE TABLE x (id); CREATE TABLE x_blob (id INTEGER PRIMARY KEY, experience_bytes)"
            )
            for run, text in enumerate(texts):
                one = Experience(
                    eid=EID(run=run), tokens=torch.arange(5), prompt_length=2, reward=1, response_text=text
                )
                database.execute("INSERT INTO x VALUES (?)", [run])
                database.execute("INSERT INTO x_blob VALUES (?, ?)", [run, one.serialize()])
    tracemalloc.start()
    assert analyze_dump(open_dump(dump)).episodes == 200  # in this process, where the memory is traced
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < dump.stat().st_size / 8


def verl_steps(folder, **more):
    for step, scores in ((2, (0.1, 0.1)), (10, (1, 0.1))):
        rows = ({"input": "q", "output": f"{step}{n}", "score": s, "step": step, **more} for n, s in enumerate(scores))
        written(folder / f"{step}.jsonl", "".join(json.dumps(row) + "\n" for row in rows))
    return folder


def test_verls_step_files_are_one_dump_with_a_trend(tmp_path, analysed):
    found = analysed(verl_steps(tmp_path))
    assert (found.success_rule, found.curve("solved")) == ("score >= 1", [(2, 0), (10, 0.5)])
    assert (found.groups.count, found.groups.no_reward_spread, found.pass_at_k) == (2, 1, {1: 0.25, 2: 0.5})
    assert "3 episodes earned between 0 and 1" in found.notes[0]
    assert analysed(verl_steps(tmp_path, acc=True) / "2.jsonl").successes == 2


def test_agentflows_results(tmp_path, analysed):
    for pid, steps in ((0, 1), (1, 3), (3, 2)):
        output = {"pid": str(pid), "query": "Who?", "step_count": steps, "direct_output": "She."}
        written(tmp_path / f"output_{pid}.json", json.dumps(output))
    assert analysed(tmp_path).successes is None
    verdicts = {str(pid): {"true_false": pid > 0} for pid in (0, 1, 3)}
    found = analysed(written(tmp_path / "finalresults_direct_output.json", json.dumps(verdicts)))
    assert (found.turns.success, found.turns.failure) == ({2: 1, 3: 1}, {1: 1})
    assert "1 items below the highest number left no output" in found.notes[0]


@given(st.lists(st.tuples(st.sampled_from([True, False, None]), st.integers(1, 4))))
def test_our_own_episodes_add_up(tmp_path_factory, analysed, played):
    dump = tmp_path_factory.mktemp("episodes") / "model.jsonl"
    rows = (Episode(taskset="t", task=0, success=won, turns=n, error="x" if won is None else None) for won, n in played)
    dump.write_bytes(b"".join(row.line() for row in rows))
    found = analysed(dump)
    assert found.episodes + found.errors == len(played)
    assert found.turns.success == {n: played.count((True, n)) for n in range(1, 5) if (True, n) in played}
    assert found.successes + sum(found.turns.failure.values()) == found.episodes


def test_a_last_line_cut_off_by_a_crash_is_left_out_and_said(tmp_path, analysed):
    for whole in (0, 1):
        found = analysed(written(tmp_path / "dump.jsonl", (trinity_row(0) + "\n") * whole + trinity_row(1)[:20]))
        assert found.episodes == whole and found.notes[0] == "The last line of dump.jsonl was cut off, and is left out."


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("not json\n", "Line 1"),
        ('{"a": 1}\n', "first row has: a"),
        (trinity_row(0) + "{}\n", "Line 2 .* missing required field `eid`"),
        (trinity_row(0)[:20] + "\n" + trinity_row(1), "Line 1"),
        ("SQLite format 3\0 and no more", "cut short, damaged or not a dump"),
    ],
)
def test_a_foreign_file_is_named(tmp_path, analysed, text, message):
    with pytest.raises(OpsError, match=message):
        analysed(written(tmp_path / "dump.jsonl", text))


@pytest.mark.stack
@pytest.mark.slow
def test_a_file_or_a_folder_in_a_bucket(seaweed, analysed, monkeypatch):
    for name, value in seaweed.environment.items():
        monkeypatch.setenv(name, value)
    for key in ("training/episodes.jsonl", "training/episodes.jsonl.old", "tasks/train.jsonl", "run.json", "b.jsonl"):
        seaweed.client().put_object(Bucket=BUCKET, Key=f"my run/{key}", Body=trinity_row(0, reward=1))
    assert list(analyze(f"s3://{BUCKET}/my run/")) == ["b.jsonl", "training/episodes.jsonl"]
    assert analysed(f"s3://{BUCKET}/my run/training/episodes.jsonl").successes == 1
    with pytest.raises(OpsError, match="no dump at s3://results/my"):
        analysed(f"s3://{BUCKET}/my")


def json_lines(path, rows):
    return written(path, "".join(json.dumps(row) + "\n" for row in rows))


@pytest.mark.parametrize("order", [list, reversed])
def test_verls_rows_of_one_session_are_one_episode(tmp_path, analysed, order):
    lines = (DATA / "reported/verl_multi_output/10.jsonl").read_text().splitlines(keepends=True)
    dump = written(tmp_path / "10.jsonl", "".join(order(lines)))
    found = analysed(dump)
    assert found.turns.model_dump() == {"success": {1: 2}, "failure": {4: 2}}
    assert (found.groups.count, found.pass_at_k) == (2, {1: 0.5, 2: 1})
    longest = max((episode.messages for episode in open_dump(dump).episodes), key=len)
    assert [message["content"] for message in longest[2::2]] == ["\ntool result"] * 3


@pytest.mark.parametrize(
    ("first", "prompt", "answer"),
    [
        (1, "problem {n}", "{n}"),
        (0, "problem {n}", "7"),
        (0, "problem", "7"),
        (0, "q{more}", "{n}"),
        (1, "q{more}", "7"),
    ],
)
def test_ids_that_only_look_like_a_sessions_are_not_joined(tmp_path, first, prompt, answer):
    rows = [
        {"input": prompt.format(n=n, more="." * n), "gts": answer.format(n=n), "uid": f"aime_2024_{n}"}
        | {"output": "a", "score": 1}
        for n in range(first, first + 10)
    ]
    episodes = open_dump(json_lines(tmp_path / "1.jsonl", rows)).episodes
    assert [(episode.turns, episode.group) for episode in episodes] == [(1, None)] * 10


def test_a_session_under_verls_own_id_may_rewrite_its_prompt(tmp_path):
    uid = "0b6f0c1e-41aa-4c0e-9d3b-5a1f2e7c8d90"
    rows = [{"input": f"summary {n}", "output": "a", "score": 1, "uid": f"{uid}_0_{n}"} for n in range(3)]
    (episode,) = open_dump(json_lines(tmp_path / "1.jsonl", rows)).episodes
    assert (episode.turns, episode.group) == (3, uid)


@pytest.mark.parametrize(("stored", "shown"), [(["18"], "18"), (["a", "é"], '["a", "é"]'), (None, None)])
def test_a_dumps_list_of_one_reference_is_that_one(tmp_path, stored, shown):
    episodes = open_dump(verl_steps(tmp_path, gts=stored) / "2.jsonl").episodes
    assert {episode.reference for episode in episodes} == {shown}


def test_a_uid_that_a_prompts_rollouts_share_is_no_session(tmp_path, analysed):
    assert analysed(verl_steps(tmp_path, uid="math_3_7")).turns.failure == {1: 3}


@pytest.mark.parametrize("order", [list, reversed])
def test_where_verls_acc_is_null_the_score_decides(tmp_path, analysed, order):
    outcomes = order([(None, 1), (None, 0.1), (True, 0.5), (False, 1)])
    rows = [{"input": "q", "output": "a", "acc": acc, "score": score} for acc, score in outcomes]
    found = analysed(json_lines(tmp_path / "1.jsonl", rows))
    assert found.turns.model_dump() == {"success": {1: 2}, "failure": {1: 2}}
    assert "2 episodes have no acc" in found.notes[0]


def test_ragens_json_lines(tmp_path, analysed):
    found = analysed(DATA / "reported/ragen_jsonl")
    assert (found.episodes, found.successes, found.groups.count, found.all_successes_on_turn_one) == (4, 2, 2, True)
    assert analysed(DATA / "reported/ragen_jsonl", threshold=11).successes == 0
    tagged = {"num_turns": 0, "total_reward": 0.0, "success": False, "Sokoban/success": 1.0}
    found = analysed(json_lines(tmp_path / "tagged.jsonl", [{"messages": [], "metadata": tagged}]))
    assert (found.successes, found.turns_unknown) == (1, 1)
    rows = [{"messages": [], "metadata": {"total_reward": reward}} for reward in (-0.1, 10.9)]
    found = analysed(json_lines(tmp_path / "rewards.jsonl", rows))
    assert (found.successes, found.success_rule) == (1, "total_reward > 0")


def test_agentflows_verdicts_without_its_outputs(analysed):
    found = analysed(DATA / "reported/agentflow_verdicts_only")
    assert (found.episodes, found.successes, found.turns_unknown, found.all_successes_on_turn_one) == (3, 1, 3, None)
