"""Put one held-out task through the workflow, the reward and the success rule, with a script in the model's place."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from trinity_ops.base.errors import OpsError, Transient
from trinity_ops.base.json_server import serving_json
from trinity_ops.base.readers.json_lines import Row
from trinity_ops.base.secrets import mask
from trinity_ops.config.plan import Plan
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.evaluate.suite import Target, muted_stdout
from trinity_ops.stages.evaluate.workers import workers
from trinity_ops.stages.serve.endpoints import Address

log = logging.getLogger(__name__)

MODEL = "scripted"
# It has an answer in each of the usual forms, so that a reward gets past its parser.
DEFAULT_REPLY = "<think>1</think> <action>1</action> <answer>\\boxed{1}</answer>"
# A workflow may call a judge or a tool of its own, which may be down for a moment.
_MAY_PASS = re.compile(r"\w*(Connect|Timeout|RateLimit|InternalServer)\w*:")


def rehearse(plan: Plan, taskset: str, row: Row) -> None:
    """Raise what would be an episode's error in evaluation. The episode need not be solved."""
    log.info("Running one scripted episode")
    with (
        muted_stdout(),
        _scripted_endpoint(plan.scripted_reply or DEFAULT_REPLY) as base_url,
        workers(plan, Sampling.of(plan, None), Target(Address(base_url, MODEL), concurrency=1)) as run,
    ):
        episode = run(Episode(taskset=taskset, task=0, sample=0), row)
    if episode.error:
        raise (Transient if _MAY_PASS.match(episode.error) else OpsError)(
            f"A scripted episode on the first task of {taskset} failed: {mask(episode.error).rstrip('.')}. "
            "If the workflow needs a reply in a certain form, give one as scripted_reply in the benchmark file."
        )


@contextmanager
def _scripted_endpoint(reply: str) -> Iterator[str]:
    """Yield the URL of a server, as a workflow may use its model's OpenAI client in any way."""
    choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", "content": reply}}
    usage = {"prompt_tokens": 1, "completion_tokens": 1, "total_tokens": 2}
    answers: dict[str, Any] = {
        "/v1/chat/completions": {"id": "", "created": 0, "model": MODEL, "choices": [choice], "usage": usage},
        "/v1/models": {"object": "list", "data": [{"id": MODEL, "object": "model"}]},
        "/tokenize": {"count": 1},
    }
    with serving_json(lambda path, _: (200, answers[path]) if path in answers else (404, {})) as url:
        yield f"{url}/v1"
