import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from trinity_ops.episode import Episode
from trinity_ops.errors import OpsError
from trinity_ops.rollouts.analysis import analyze_file


def trinity_row(run, step=0, reward=0.1, **metrics):
    return (
        json.dumps({"eid": {"batch": 1, "task": 0, "run": run, "step": step}, "reward": reward, "metrics": metrics})
        + "\n"
    )


def analyze(folder, text):
    (folder / "dump.jsonl").write_text(text)
    return analyze_file(folder / "dump.jsonl")


def test_a_real_trinity_dump(shared):
    found = analyze_file(shared / "rollouts/trinity.jsonl")
    assert (found.episodes, found.successes, found.success_rule) == (24, 3, "accuracy >= 1")


def test_a_format_reward_is_not_success_and_steps_are_one_episode(tmp_path):
    text = trinity_row(0, score=0.1) + "".join(trinity_row(1, step, 1.0, score=1.0) for step in (2, 0, 1))
    assert analyze(tmp_path, text).turns.model_dump() == {"success": {3: 1}, "failure": {1: 1}}


@given(st.lists(st.tuples(st.sampled_from([True, False, None]), st.integers(1, 4))))
def test_our_own_episodes_add_up(tmp_path_factory, played):
    rows = (Episode(taskset="t", task=0, success=success, turns=turns).model_dump_json() for success, turns in played)
    found = analyze(tmp_path_factory.mktemp("episodes"), "".join(f"{row}\n" for row in rows))
    assert found.episodes + found.errors == len(played)
    assert found.turns.success == {n: played.count((True, n)) for n in range(1, 5) if (True, n) in played}
    assert found.successes + sum(found.turns.failure.values()) == found.episodes


def test_a_last_line_cut_off_by_a_crash_is_left_out(tmp_path):
    assert analyze(tmp_path, trinity_row(0) + "\n" + trinity_row(1)[:20]).episodes == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [("not json\n", "Line 1"), ('{"a": 1}\n', "first row has: a"), (trinity_row(0) + "{}\n", "not like the first")],
)
def test_a_foreign_file_is_named(tmp_path, text, message):
    with pytest.raises(OpsError, match=message):
        analyze(tmp_path, text)
