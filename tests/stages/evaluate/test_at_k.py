import json
import re
from collections import Counter
from itertools import combinations
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.command import DATA
from tests.support.plans import held_out, plan_for
from tests.support.scripted_server import scripted_server
from trinity_ops.records.episode import Episode, read_episodes
from trinity_ops.records.scores import Scores
from trinity_ops.stages.evaluate.at_k import at_k
from trinity_ops.stages.evaluate.evaluate import evaluate
from trinity_ops.stages.evaluate.suite import Target
from trinity_ops.stages.serve.endpoints import Address
from trinity_ops.verdict.statistics import share


def episodes(*tasks):
    """Each task is a text with a letter for each sample's answer: R is right, ! an error, and a space no answer."""
    return [
        Episode(taskset="t", task=task, sample=n, success=vote == "R", vote=vote.strip(), error="x" * (vote == "!"))
        for task, votes in enumerate(tasks)
        for n, vote in enumerate(votes)
    ]


def values(attempts):
    return {name: pytest.approx(estimate.value) for name, estimate in at_k(attempts).items()}


def test_the_three_figures():
    # A plurality, an outvoted success, a tie, a lone vote and no vote.
    found = values(episodes("RRab", "Raab", "RRaa", "R   ", "    "))
    assert found == {"avg@4": 6 / 20, "pass@4": 4 / 5, "maj@4": 2.5 / 5}


def test_an_error_neither_lowers_k_nor_counts_as_wrong():
    assert values(episodes("RR!", "aaR", "!!!")) == {"avg@3": 2 / 3, "pass@3": 1, "maj@3": 0.5}


def test_without_a_verifier_there_is_no_vote():
    assert list(at_k([Episode(taskset="t", task=0, sample=n, success=True) for n in range(2)])) == ["avg@2", "pass@2"]


@given(st.lists(st.text("Rab", min_size=1, max_size=6), min_size=1, max_size=5))
def test_pass_at_k_is_the_mean_over_all_draws_and_bounds_the_others(tasks):
    k, found = min(map(len, tasks)), at_k(episodes(*tasks))
    by_drawing = fmean(fmean("R" in drawn for drawn in combinations(votes, k)) for votes in tasks)
    assert found[f"pass@{k}"].value == pytest.approx(by_drawing)
    assert found[f"avg@{k}"].value <= by_drawing + 1e-9
    assert all(0 <= each.low <= each.value <= each.high <= 1 for each in found.values())


def evaluated(out, reply, **options):
    from trinity_ops.stages.evaluate.workflow_suite import WorkflowSuite

    plan = plan_for("guru_math", eval_taskset_path=str(DATA / "reported/taskset_repeated"), **options)
    with scripted_server(reply) as server:
        evaluate([WorkflowSuite(plan, held_out(plan), None, out)], Target(Address(server.base_url, "m"), 8), {})
    return json.loads((out / "scores.json").read_text()), server.chats


def knows_half(request, _):
    number = int(re.search(r"\d", request["messages"][1]["content"])[0])
    written = rf"\frac{{{2 * number - 2}}}{{2}}" if request["seed"] % 2 else f"{number - 1}.0"
    return rf"Hm.</think> \boxed{{{written if number < 5 else 0}}}"


@pytest.mark.lengthy
def test_a_repeated_task_is_one_task_with_several_samples(tmp_path):
    stored, requests = evaluated(tmp_path, knows_half)
    overall = stored["models"]["model"]["overall"]
    assert (overall["tasks"], overall["episodes"]) == (4, 128)
    of_four_tasks = share([1, 1, 0, 0], 4).model_dump()
    assert overall["solved"] == of_four_tasks
    assert overall["at_k"] == dict.fromkeys(("avg@32", "pass@32", "maj@32"), of_four_tasks)
    votes = Counter((each.task, each.vote) for each in read_episodes(tmp_path / "model.jsonl"))
    assert votes == {(0, "2"): 32, (1, "3"): 32, (2, "0"): 32, (3, "0"): 32}
    assert len({request["seed"] for request in requests}) == 128
    assert {request["temperature"] for request in requests} == {stored["sampling"]["temperature"]} == {1}

    for score in (overall, stored["models"]["model"]["by_taskset"]["test"]):  # as earlier releases stored it
        del score["at_k"]
    del stored["unstated"]
    assert Scores.model_validate(stored).at_k_tables() == {}


@pytest.mark.lengthy
def test_the_options_count_tasks_and_keep_greedy_decoding(tmp_path):
    stored, requests = evaluated(tmp_path, knows_half, eval_limit=1, eval_samples=2, eval_temperature=0)
    assert list(stored["models"]["model"]["overall"]["at_k"]) == ["avg@64", "pass@64", "maj@64"]
    assert [request["temperature"] for request in requests] == [0] * 64
