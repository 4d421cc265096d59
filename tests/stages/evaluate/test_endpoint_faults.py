"""Endpoints that abort, hang, echo their key or split off the reasoning."""

import logging
import threading
import time

import pytest

from tests.support.plans import countdown, held_out, plan_for
from tests.support.scripted_server import scripted_server
from trinity_ops.base import waiting
from trinity_ops.base.errors import OpsError
from trinity_ops.records.episode import read_episodes
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.evaluate import endpoint
from trinity_ops.stages.evaluate.evaluate import evaluate
from trinity_ops.stages.evaluate.served_model import ServedModel
from trinity_ops.stages.evaluate.suite import Target
from trinity_ops.stages.evaluate.workflow_suite import WorkflowSuite
from trinity_ops.stages.serve.endpoints import Address

pytestmark = pytest.mark.lengthy

ROW = {"question": "Make 3 from 1 and 2", "answer": '{"numbers": [1, 2], "target": 3}'}
RIGHT = "1 + 2"


@pytest.fixture
def run(tmp_path):
    def against(reply, plan=None, tasks=None):
        with scripted_server(reply) as server:
            suite = WorkflowSuite(plan or countdown(profile="cpu"), tasks or {"test": [ROW]}, None, tmp_path)
            return evaluate([suite], Target(Address(server.base_url, "m"), 4), {})[suite.name].last

    return against


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"content": "1 +", "finish_reason": "abort"}, "finish_reason abort"),
        ({"content": None, "finish_reason": "error"}, "finish_reason error"),
        ((200, {"error": "overloaded"}), "no message.*overloaded"),
        ((200, "Please log in"), "no message.*Please log in"),
        ((200, {"choices": [{"message": None}]}), "no message"),
    ],
)
def test_a_reply_that_the_server_cut_short_is_asked_again_and_never_scored(run, fault, message):
    assert run(lambda _, server: fault if len(server.chats) <= 3 else RIGHT).solved.value == 1
    with pytest.raises(OpsError, match=f"could not be run.*{message}"):
        run(lambda *_: fault)


def test_a_small_set_cannot_vanish_within_the_allowance_of_a_large_one(run):
    tasks = {"large": [ROW] * 99, "small": [ROW | {"question": "Doomed"}]}
    with pytest.raises(OpsError, match="More than 0 of 1 episodes of small"):
        run(lambda request, _: 500 if "Doomed" in str(request) else RIGHT, tasks=tasks)


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_reasoning_that_the_server_split_off_counts_for_the_format(run, tmp_path, field):
    plan = plan_for("gsm8k", profile="cpu", overrides={"buffer.explorer_input.taskset.format.reply_prefix": None})
    tasks = {"test": [{"question": "1 + 2?", "answer": "#### 3"}]}
    score = run(lambda *_: {field: "Add them.", "content": "<answer>3</answer>"}, plan, tasks)
    assert (score.well_formed, score.reward.value) == (1, pytest.approx(1.1))
    (episode,) = read_episodes(tmp_path / "model.jsonl")
    assert episode.response() == "<think>Add them.</think><answer>3</answer>"


@pytest.mark.parametrize(
    ("prefix", "message", "expected"),
    [
        ("<think>", {"reasoning": "Hm.", "content": "3"}, "<think>Hm.</think>3"),
        (None, {"reasoning": "Hm", "content": None, "finish_reason": "length"}, "<think>Hm"),
        ("<answer> ", {"reasoning": "1 + 2", "content": None, "finish_reason": "length"}, "<answer> 1 + 2"),
        (None, {"reasoning": "Hm.", "content": "<think>Hm.</think>3"}, "<think>Hm.</think>3"),
    ],
)
def test_no_tag_is_added_that_the_model_did_not_write(run, tmp_path, prefix, message, expected):
    plan = countdown(profile="cpu", overrides={"buffer.explorer_input.taskset.format.reply_prefix": prefix})
    run(lambda *_: message, plan)
    assert [episode.response() for episode in read_episodes(tmp_path / "model.jsonl")] == [expected]


@pytest.mark.parametrize("section", ["model", "explorer.rollout_model"])
def test_without_truncation_a_long_prompt_is_answered(run, section):
    plan = countdown(
        profile="cpu", overrides={"model.max_prompt_tokens": 2, f"{section}.enable_prompt_truncation": False}
    )
    assert run(lambda *_: RIGHT, plan).solved.value == 1
    assert Sampling.of(countdown(), None).max_prompt_tokens == 256


def test_without_truncation_a_reply_gets_the_room_that_is_left(run):
    def counts_its_context(request, _):
        prompt_tokens = sum(len(message["content"].split()) for message in request["messages"])
        return 400 if prompt_tokens + request["max_tokens"] > 200 else RIGHT

    lengths = {"max_prompt_tokens": 2, "max_response_tokens": 198, "max_model_len": 200}
    overrides = {f"model.{name}": value for name, value in (lengths | {"enable_prompt_truncation": False}).items()}
    assert run(counts_its_context, countdown(profile="cpu", overrides=overrides)).solved.value == 1


def test_a_key_that_the_endpoint_echoes_is_not_saved(run, tmp_path, monkeypatch):
    monkeypatch.setenv("TRINITY_OPS_API_KEY", key := "sk-0123456789")
    run(lambda *_: f"Your key is {key}")
    with pytest.raises(OpsError, match=r"Wrong key \*\*\*"):
        run(lambda *_: (401, {"error": {"message": f"Wrong key {key}"}}))
    saved = [path.read_text() for path in tmp_path.rglob("model.jsonl")]
    assert len(saved) == 2 and all("***" in text and key not in text for text in saved)


def test_tool_calls_reach_the_workflow_as_the_clients_objects_and_the_transcript_as_text():
    calls = [{"id": "1", "type": "function", "function": {"name": "add", "arguments": "{}"}}]
    with scripted_server(lambda *_: {"content": None, "tool_calls": calls}) as server:
        model = ServedModel(endpoint.Endpoint(server.base_url, "m", Sampling.of(countdown(), None)), 0, 2048)
        reply = model.get_openai_client().chat.completions.create(messages=[{"role": "user", "content": "Add."}])
    assert (reply.choices[0].message.tool_calls[0].function.name, reply.usage.completion_tokens) == ("add", 3)
    assert model.transcript[-1] == {"role": "assistant", "content": "", "tool_calls": calls}


@pytest.fixture
def hang(monkeypatch):
    """Shortens the limits, and gives a reply that outlasts them."""
    monkeypatch.setattr(endpoint, "MIN_REQUEST_SECONDS", 0.5)
    monkeypatch.setattr(endpoint, "SLOWEST_TOKENS_PER_SECOND", 1000)
    monkeypatch.setattr(endpoint, "PROBE_SECONDS", 0.5)
    monkeypatch.setattr(waiting, "REPORT_SECONDS", 0.1)
    released = threading.Event()
    yield lambda *_: str(released.wait(30))
    released.set()


def test_a_hanging_endpoint_is_reported_and_fails_after_one_limit(run, hang, caplog):
    plan = countdown(profile="cpu", eval_limit=100)
    tasks, started = held_out(plan), time.monotonic()
    with caplog.at_level(logging.INFO, "trinity_ops"), pytest.raises(OpsError, match="the endpoint hangs"):
        run(hang, plan, tasks)
    assert time.monotonic() - started < 10
    assert "so far for the next episode on http://127.0.0.1" in caplog.text


def test_one_lost_request_to_a_live_endpoint_is_sent_again(run, hang):
    assert run(lambda _, server: hang() if len(server.chats) == 1 else RIGHT).solved.value == 1


def test_the_limit_grows_with_the_longest_reply():
    sampling = Sampling.of(countdown(), None)
    assert endpoint.request_seconds(sampling) == 1800
    assert endpoint.request_seconds(sampling.model_copy(update={"max_tokens": 32768})) == 8192
