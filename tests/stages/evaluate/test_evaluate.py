import json
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.plans import countdown, held_out
from tests.support.replicas import always_adds, save_weights
from tests.support.scripted_server import scripted_server
from trinity_ops.base.errors import OpsError
from trinity_ops.base.models import weights_digest
from trinity_ops.stages.evaluate.evaluate import evaluate
from trinity_ops.stages.evaluate.suite import Target
from trinity_ops.stages.evaluate.workflow_suite import WorkflowSuite
from trinity_ops.stages.serve.endpoints import Address
from trinity_ops.stages.serve.speed import Load

pytestmark = pytest.mark.lengthy


@pytest.fixture
def weights(tmp_path):
    return save_weights(tmp_path, ("base", "trained"))


@pytest.fixture
def run(tmp_path):
    def against(server, weights=None, load=None, shared_base=None, out="out", **options):
        plan = countdown(**{"profile": "cpu", "eval_limit": 10} | options)
        suite = WorkflowSuite(plan, held_out(plan), "the template", tmp_path / out)
        return evaluate([suite], Target(Address(server.base_url, "m"), 10, shared_base), weights or {}, load)[
            "countdown"
        ]

    return against


def episodes(path):
    return sorted(map(json.loads, path.read_text().splitlines()), key=lambda row: (row["task"], row["sample"]))


@pytest.mark.parametrize("workflow", ["math_workflow", "async_math_workflow"])
def test_every_episode_is_run_at_once_scored_and_kept(run, tmp_path, workflow):
    together = threading.Barrier(10, timeout=20)

    def reply(request, server):
        together.wait()
        return always_adds(request, server)

    with scripted_server(reply) as server:
        overrides = {"buffer.explorer_input.taskset.default_workflow_type": workflow}
        overall = run(server, eval_samples=2, overrides=overrides).models["model"].overall
    assert (overall.tasks, overall.episodes, overall.solved.value) == (10, 20, 0.5)
    assert overall.reward.value == pytest.approx(0.55)
    first, *_ = kept = episodes(tmp_path / "out/model.jsonl")
    assert [row["success"] for row in kept] == [True, True, False, False] * 5
    assert [message["role"] for message in first["messages"]] == ["system", "user", "assistant"]
    assert re.fullmatch(r"<answer> \d+ \+ \d+", first["messages"][-1]["content"])


def test_each_request_states_all_that_shapes_the_reply(run):
    with scripted_server(always_adds) as server:
        run(server)
    stated = {"temperature": 0, "top_p": 1, "top_k": -1, "min_p": 0, "repetition_penalty": 1, "max_tokens": 6}
    stated |= {"chat_template": "the template", "continue_final_message": True, "add_generation_prompt": False}
    assert all(stated.items() <= request.items() for request in server.chats)
    assert len({request["seed"] for request in server.chats}) == 10


def test_each_set_of_weights_is_scored_and_recorded(run, weights, tmp_path):
    with scripted_server(
        lambda request, server: always_adds(request, server) if server.loaded == "trained" else "?"
    ) as server:
        scores = run(server, weights)
    assert [model.overall.solved.value for model in scores.models.values()] == [0, 0.5]
    assert scores.change.solved.low > 0
    for label, folder in weights.items():
        assert {row["weights"] for row in episodes(tmp_path / f"out/{label}.jsonl")} == {weights_digest(folder)}


def test_a_swap_that_does_nothing_is_caught(run, weights):
    with scripted_server(always_adds, swaps_take=False) as server, pytest.raises(OpsError, match="swap did not take"):
        run(server, weights)
    assert server.chats == []


def test_a_swap_by_someone_else_is_caught_and_its_episodes_are_not_reused(run, weights, tmp_path):
    def meddle(request, server):
        server.loaded = "base"
        return "?"

    with scripted_server(meddle) as server, pytest.raises(OpsError, match="no longer answers as the trained weights"):
        run(server, weights)
    assert not (tmp_path / "out/trained.jsonl").exists()


def test_a_passing_failure_is_retried(run):
    with scripted_server(
        lambda request, server: 503 if len(server.chats) <= 3 else always_adds(request, server)
    ) as server:
        assert run(server).models["model"].overall.solved.value == 0.5


def test_a_failed_request_is_an_error_and_never_a_score(run, tmp_path):
    with scripted_server(always_adds) as server:
        run(server)
    with (
        scripted_server(lambda *_: 500) as server,
        pytest.raises(OpsError, match=r"could not be run.*scripted failure"),
    ):
        run(server)
    assert not (tmp_path / "out/scores.json").exists()
    assert episodes(tmp_path / "out/model.jsonl")[0]["success"] is None
    assert len(episodes(next(tmp_path.glob("out/earlier_tries/*/model.jsonl")))) == 10


def fails_for(count):
    """The first `count` puzzles that it sees fail, however often they are asked."""
    doomed, lock = set(), threading.Lock()

    def reply(request, server):
        with lock:
            if len(doomed) < count:
                doomed.add(request["seed"])
        return 500 if request["seed"] in doomed else always_adds(request, server)

    return reply


def test_a_few_errors_are_left_out_and_more_fail_the_stage(run):
    with scripted_server(fails_for(2)) as server:
        scores = run(server, eval_limit=100)
    assert (scores.last.tasks, scores.last.errors) == (98, 2)
    assert "2 could not be run" in scores.remarks()[-1]
    with scripted_server(fails_for(3)) as server, pytest.raises(OpsError, match="More than 2 of 100"):
        run(server, eval_limit=100)


def test_an_interrupted_evaluation_resumes_and_a_finished_one_starts_anew(run, weights, tmp_path):
    def dies_midway(request, server):
        return 500 if len(server.chats) > 45 else always_adds(request, server)

    with scripted_server(dies_midway) as server, pytest.raises(OpsError, match="could not be run"):
        run(server, weights, eval_limit=30)
    base = tmp_path / "out/base.jsonl"
    finished = sum(row["success"] is not None for row in episodes(base))
    base.write_text(base.read_text() + '{"taskset": "te')
    with scripted_server(always_adds) as server:
        scores = run(server, weights, eval_limit=30)
        assert 0 < len(server.chats) == 30 - finished < 30 and scores.resumed
        assert [row["task"] for row in episodes(base)] == list(range(30))
        again = run(server, weights, eval_limit=30)
    assert len(server.chats) == 90 - finished and not again.resumed and again.models == scores.models


def test_episodes_of_other_weights_or_settings_are_not_resumed(run, weights, tmp_path):
    for change in ({"eval_samples": 2}, {"weights": {"trained": weights["base"]}}):
        with (
            scripted_server(lambda *asked: 500 if len(server.chats) > 12 else always_adds(*asked)) as server,
            pytest.raises(OpsError),
        ):
            run(server, weights)
        with scripted_server(always_adds) as server:
            assert not run(server, **{"weights": weights} | change).resumed


def test_the_servers_speed_is_measured_under_a_fixed_load(run):
    with scripted_server(always_adds) as server:
        server.completion_seconds = 0.1
        speed = run(server, load=Load(at_once=4, requests=8, tokens=5)).serving
    assert 0.1 <= speed.median_latency <= speed.p95_latency
    assert 0 < speed.tokens_per_second <= 4 * 5 / 0.1


@pytest.mark.parametrize("reply", [always_adds, lambda *_: 400])
def test_an_overlong_prompt_is_an_unsolved_episode_as_in_training(run, reply):
    with scripted_server(reply) as server:
        overall = run(server, overrides={"model.max_prompt_tokens": 5}).models["model"].overall
    assert (overall.solved.value, overall.truncated) == (0, 1)


def test_a_server_with_too_short_a_context_is_an_error(run):
    with scripted_server(lambda *_: 400) as server, pytest.raises(OpsError, match="context length"):
        run(server)


def test_a_workflow_may_call_the_model_by_its_url_and_return_only_metrics(run, tmp_path):
    def reply(request, server):
        assert request["temperature"] == 0  # evaluation's, whatever the workflow asks for
        first, second, _ = re.findall(r"\d+", request["messages"][-1]["content"])
        return f"<answer>{first} + {second}</answer>"

    overrides = {
        "buffer.explorer_input.taskset.default_workflow_type": "tests.support.recording_workflow.RecordingWorkflow"
    }
    with scripted_server(reply) as server:
        overall = run(server, overrides=overrides).models["model"].overall
    assert (overall.solved.value, overall.reward.value, overall.errors) == (0.5, 1, 0)
    assert episodes(tmp_path / "out/model.jsonl")[0]["messages"][-1]["content"].startswith("<answer>")


def test_trials_score_the_base_model_once_even_side_by_side(run, weights, tmp_path):
    asked = []

    def trial(out, **options):
        def reply(request, server):
            asked.append(request)
            return always_adds(request, server)

        with scripted_server(reply) as server:
            return run(server, weights, shared_base=tmp_path / "shared", out=out, **options)

    with ThreadPoolExecutor() as pool:
        first, second = pool.map(lambda out, seed: trial(out, seed=seed, lr=seed * 1e-5), ("first", "second"), (1, 2))
    assert len(asked) == 30
    assert first.models == second.models and not (first.resumed or second.resumed)
    assert episodes(tmp_path / "first/base.jsonl") == episodes(tmp_path / "second/base.jsonl")
    trial("other settings", eval_max_tokens=5)
    assert len(asked) == 50


def test_each_episode_keeps_its_tasks_reference_answer(run, tmp_path):
    with scripted_server(always_adds) as server:
        run(server)
    (tasks,) = held_out(countdown(profile="cpu", eval_limit=10)).values()
    assert [row["reference"] for row in episodes(tmp_path / "out/model.jsonl")] == [task["answer"] for task in tasks]
