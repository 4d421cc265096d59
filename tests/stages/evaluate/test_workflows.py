"""On every benchmark, over HTTP and through the real workflows and games, a perfect policy and a bad one."""

import json
import re
from collections import deque

import pytest

from tests.support.command import OWN_BENCHMARKS
from tests.support.plans import held_out, plan_for
from tests.support.scripted_server import scripted_server
from trinity_ops.config.site import Site
from trinity_ops.stages.evaluate.evaluate import evaluate
from trinity_ops.stages.evaluate.suite import Target
from trinity_ops.stages.evaluate.workflow_suite import WorkflowSuite
from trinity_ops.stages.serve.endpoints import Address
from trinity_ops.verifiers.mathematics import reference_of

pytestmark = pytest.mark.lengthy


def run_policy(plan, policy, out):
    """`policy(messages)` gives the reply. Returns the scores and the episodes."""
    with scripted_server(lambda request, _: policy(request["messages"])) as server:
        suite = WorkflowSuite(plan, held_out(plan), None, out)
        scores = evaluate([suite], Target(Address(server.base_url, "m"), 4), {})[plan.benchmark].models["model"]
    return scores, [json.loads(line) for line in (out / "model.jsonl").read_text().splitlines()]


def last_question(messages):
    return next(message["content"] for message in reversed(messages) if message["role"] == "user")


def knows_the_answers(plan, wording):
    answers = {row["question"]: reference_of(row[plan.answer_key]) for rows in held_out(plan).values() for row in rows}
    return lambda messages: wording % answers[last_question(messages)]


def assert_all_or_nothing(plan, perfect, bad, tmp_path):
    (best, episodes), (worst, _) = (
        run_policy(plan, perfect, tmp_path / "perfect"),
        run_policy(plan, bad, tmp_path / "bad"),
    )
    assert (best.overall.solved.value, worst.overall.solved.value) == (1, 0)
    return best, episodes


def test_gsm8k(shared, tmp_path):
    plan = plan_for("gsm8k", taskset_path=str(shared / "gsm8k"), eval_limit=40)
    perfect = knows_the_answers(plan, "<think>Easy.</think><answer>%s</answer>")
    best, _ = assert_all_or_nothing(plan, perfect, lambda _: "<think></think><answer>-0.123</answer>", tmp_path)
    assert (best.overall.well_formed, best.overall.disputed, best.overall.reward.value) == (1, 0, pytest.approx(1.1))


def test_guru_math_scores_each_set(shared, tmp_path):
    (own := tmp_path / "sets").mkdir()
    (own / "amc23.json").symlink_to(shared / "math/amc23.json")
    (own / "Own Set.csv").write_text('Problem,Answer\nHalve 1,\\frac{1}{2}\nSolve x^2=12,"2\\sqrt{3}, -2\\sqrt{3}"\n')
    plan = plan_for("guru_math", eval_taskset_path=str(own))
    perfect = knows_the_answers(plan, r"So.</think> $\boxed{%s}$")
    best, _ = assert_all_or_nothing(plan, perfect, lambda _: r"</think>\boxed{\sqrt{7}}", tmp_path)
    assert {name: score.tasks for name, score in best.by_taskset.items()} == {"amc23": 40, "own_set": 2}
    assert best.overall.reward.value == 1


def test_countdown(tmp_path):
    (tmp_path / "puzzles.csv").write_text('nums,target\n"[3, 3, 8, 8]",24\n2 5 7,17\n')

    def perfect(messages):
        return "<answer>8 / (3 - 8/3)</answer>" if "Make 24" in last_question(messages) else "<answer>2*5+7</answer>"

    plan = plan_for("countdown", eval_taskset_path=str(tmp_path / "puzzles.csv"))
    assert_all_or_nothing(plan, perfect, lambda _: "<answer>24</answer>", tmp_path)


def walks_the_shortest_way(messages):
    grid = [cells for line in last_question(messages).splitlines() if "\t" in line and (cells := line.split())]
    tiles = {(r, c): tile for r, row in enumerate(grid) for c, tile in enumerate(row)}
    frontier = deque((place, None) for place, tile in tiles.items() if tile == "P")
    while True:
        (r, c), first = frontier.popleft()
        for move, place in {"Up": (r - 1, c), "Down": (r + 1, c), "Left": (r, c - 1), "Right": (r, c + 1)}.items():
            if (tile := tiles.pop(place, "O")) == "G":
                return f"```{first or move}```"
            if tile == "_":
                frontier.append((place, first or move))


def test_frozen_lake(tmp_path):
    plan = plan_for("frozenlake", eval_samples=1, eval_limit=30)
    _, episodes = assert_all_or_nothing(plan, walks_the_shortest_way, lambda _: "I would rather not.", tmp_path)
    assert max(episode["turns"] for episode in episodes) > 3
    assert all(len(e["messages"]) == 1 + 2 * e["turns"] == 1 + 2 * e["metrics"]["env_steps"] for e in episodes)


def carries_it_across(messages):
    room = messages[1]["content"]
    thing, goal = re.search(r"put a (\w+) on (\w+)", room).groups()
    (start,) = set(re.findall(r"a (\w+) 1", room)) - {goal}
    moves = [f"go to {start} 1", f"take {thing} 1 from {start} 1", f"go to {goal} 1", f"move {thing} 1 to {goal} 1"]
    return f"<action>{moves[len(messages) // 2 - 1]}</action>"


@pytest.mark.stack
def test_alfworld(tmp_path):
    pytest.importorskip("alfworld", reason="run `make install-alfworld`")
    plan = plan_for("alfworld", profile="cpu", eval_limit=2)
    _, episodes = assert_all_or_nothing(plan, carries_it_across, lambda _: "<action>look</action>", tmp_path)
    assert [(episode["turns"], len(episode["messages"])) for episode in episodes] == [(4, 9)] * 2


def test_a_users_workflow_with_the_openai_client(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(OWN_BENCHMARKS)
    plan = plan_for("spelling", Site(benchmarks_dir=OWN_BENCHMARKS), profile="cpu")

    def perfect(messages):
        return last_question(messages).split()[-1][0 if "first" in last_question(messages) else -1]

    _, episodes = assert_all_or_nothing(plan, perfect, lambda _: "?", tmp_path)
    assert [(episode["turns"], len(episode["messages"])) for episode in episodes] == [(2, 4)] * 4


def test_disagreement_with_the_training_reward_is_reported(tmp_path):
    plan = plan_for("guru_math", profile="cpu", overrides={"buffer.explorer_input.taskset.format.reply_prefix": None})
    plan.trinity["buffer.explorer_input.taskset.reward_fn_args.box_opened"] = False
    scores, episodes = run_policy(plan, knows_the_answers(plan, "The answer is $%s$."), tmp_path)
    overall = scores.overall
    assert (overall.solved.value, overall.reward.value, overall.well_formed) == (1, 0, 0)
    assert overall.disputed == sum(episode["disputed"] for episode in episodes) == 48


def test_a_reply_that_hangs_trinitys_reward_is_stopped_and_counted(tmp_path):
    plan = plan_for("gsm8k", profile="cpu", eval_limit=1)
    scores, _ = run_policy(plan, lambda _: r"<answer>$9^{9^{9^{9}}}$</answer>", tmp_path)
    assert (scores.overall.solved.value, scores.overall.verifier_timeouts) == (0, 1)
