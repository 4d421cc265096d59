"""Hosted APIs, which refuse the fields that they do not know."""

import pytest

from tests.support import hosted_apis
from tests.support.plans import held_out, plan_for
from tests.support.scripted_server import scripted_server
from trinity_ops.base.errors import OpsError
from trinity_ops.records.episode import read_episodes
from trinity_ops.records.scores import Scores
from trinity_ops.stages.evaluate.evaluate import evaluate
from trinity_ops.stages.evaluate.suite import Target
from trinity_ops.stages.evaluate.workflow_suite import WorkflowSuite
from trinity_ops.stages.serve import restarts
from trinity_ops.stages.serve.endpoints import Address

pytestmark = pytest.mark.lengthy

TASKS = {"test": [{"question": f"Add {n} and {3 - n}.", "answer": "3", "ground_truth": "3"} for n in range(6)]}
VLLMS = {"top_k", "min_p", "repetition_penalty"}
RIGHT = r"It is \boxed{3}, as the sum shows. Anything else?"


@pytest.fixture
def run(tmp_path):
    def against(refusal, benchmark="gsm8k", tasks=TASKS, **options):
        plan = plan_for(benchmark, **options)
        with scripted_server(lambda request, _: refusal(request) or RIGHT, tokenizes=False) as server:
            suite = WorkflowSuite(plan, tasks or held_out(plan), None, tmp_path)
            evaluate([suite], Target(Address(server.base_url, "m"), 2), {})
        return Scores.model_validate_json((tmp_path / "scores.json").read_text()), server.chats

    return against


@pytest.mark.parametrize(
    ("api", "also_unstated"),
    [
        (hosted_apis.openai_chat, set()),
        (hosted_apis.openai_reasoning, {"temperature"}),
        (hosted_apis.gemini, {"seed", "frequency_penalty"}),
        (hosted_apis.mistral, {"seed"}),
        (hosted_apis.says_nothing, set()),
        (hosted_apis.quotes_the_request, set()),
    ],
)
def test_a_strict_api_is_told_all_that_it_takes_and_the_rest_is_recorded(run, api, also_unstated):
    scores, requests = run(api)
    assert (scores.last.solved.value, scores.last.errors) == (1, 0)
    assert set(scores.unstated) == VLLMS | {"enable_thinking"} | also_unstated
    assert "could not be stated" in scores.remarks()[-1] and "top_k" in scores.remarks()[-1]
    last = requests[-1]
    assert (last.get("max_tokens") or last["max_completion_tokens"]) == 1024
    assert {"temperature", "top_p", "seed", "frequency_penalty"} - last.keys() == also_unstated
    assert len(requests) <= 6 + 2 * 8  # only the first episode of each thread finds this out


def test_an_endpoint_that_takes_everything_leaves_nothing_unstated(run):
    scores, requests = run(lambda _: None)
    assert (scores.unstated, len(requests)) == ([], 6)


def test_a_reply_prefix_that_cannot_be_continued_is_neither_sent_nor_scored(run, tmp_path):
    scores, requests = run(hosted_apis.openai_chat, "guru_math")
    assert requests[-1]["messages"][-1]["role"] == "user" and "reply_prefix" in scores.unstated
    assert scores.last.solved.value == 1
    assert {episode.response() for episode in read_episodes(tmp_path / "model.jsonl")} == {RIGHT}


def test_a_game_that_counts_tokens_runs_without_tokenize(run):
    scores, _ = run(hosted_apis.openai_chat, "frozen_lake", None, profile="cpu", eval_limit=1, eval_samples=1)
    assert scores.last.episodes == 1 and "tokenize" in scores.unstated


def test_a_setting_that_the_user_gave_is_never_left_out(run):
    with pytest.raises(OpsError, match="does not take eval_temperature"):
        run(hosted_apis.openai_reasoning, eval_temperature=0.6)


def test_the_length_limit_is_never_left_out(run):
    def takes_no_limit(request):
        return next(((400, {"error": {"message": f"{name} is too large"}}) for name in request if "max_" in name), None)

    with pytest.raises(OpsError, match="is too large"):
        run(takes_no_limit)


def test_an_error_in_another_layout_keeps_its_cause(run):
    with pytest.raises(OpsError, match="API key not valid"):
        run(lambda _: (400, [{"error": {"message": "API key not valid"}}]))


def test_a_refusal_by_a_server_of_ours_is_a_fault(run, monkeypatch):
    monkeypatch.setattr(restarts, "is_ours", lambda _: True)
    monkeypatch.setattr(restarts, "current_name", lambda _, name: name)
    with pytest.raises(OpsError, match="Unrecognized request arguments"):
        run(hosted_apis.openai_chat)


def test_a_rate_limit_is_waited_out_and_an_empty_account_is_not(run):
    limited = iter([(429, {"error": {"message": "Slow down", "code": "rate_limit_exceeded"}})] * 8)
    assert run(lambda _: next(limited, None))[0].last.episodes == 6
    with pytest.raises(OpsError, match="No credit"):
        run(lambda _: (429, {"error": {"message": "No credit", "code": "insufficient_quota"}}))
