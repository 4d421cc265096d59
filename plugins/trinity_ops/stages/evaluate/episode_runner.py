"""Run one episode through the Trinity workflow class that training uses, and verify its answer."""

import zlib
from contextlib import closing

from trinity_ops.base.readers.json_lines import Row
from trinity_ops.base.secrets import mask
from trinity_ops.config.plan import Plan
from trinity_ops.config.server_settings import context_needed
from trinity_ops.records.episode import Episode
from trinity_ops.records.scores import Sampling
from trinity_ops.stages.evaluate.endpoint import Endpoint
from trinity_ops.stages.evaluate.served_model import ServedModel
from trinity_ops.trinity_adapter.workflows import WorkflowRunner
from trinity_ops.verifiers.references import reference_text
from trinity_ops.verifiers.verify import verify, vote_of


class EpisodeRunner:
    def __init__(self, plan: Plan, base_url: str, model: str, sampling: Sampling) -> None:
        asked_for = {name for name in ("temperature", "top_p", "top_k") if plan.options.get(f"eval_{name}") is not None}
        self._endpoint, self._sampling = Endpoint(base_url, model, sampling, asked_for), sampling
        self._success, self._answer_key = plan.success, str(plan.answer_key)
        self._max_model_len = context_needed(plan)
        self._workflow = WorkflowRunner(plan, sampling)

    def run(self, episode: Episode, row: Row) -> Episode:
        """Fill in `episode`, which so far only says which task and sample it is, and return it."""
        # Each episode has its own seed, the same on every night and for every set of weights.
        seed = zlib.crc32(f"{self._sampling.seed}/{episode.taskset}/{episode.task}/{episode.sample}".encode())
        model = ServedModel(self._endpoint, seed, self._max_model_len)
        try:
            with closing(model):
                self._add_outcome(episode, model, row)
        except Exception as error:  # the workflow and the reward are the user's code
            cause = model.failure or error
            episode.error = f"{type(cause).__name__}: {cause}"
        episode.messages, episode.turns = model.transcript, model.turns
        episode.truncated, episode.response_tokens = model.truncated, model.response_tokens
        episode.unstated = sorted(model.unstated)
        episode.reference = reference_text(row.get(self._answer_key))
        return episode

    def _add_outcome(self, episode: Episode, model: ServedModel, row: Row) -> None:
        """Run the workflow. The outcome is set last, so that an episode with an error has none."""
        result = self._workflow.run(model, row)
        if model.failure:
            raise model.failure
        success = rewarded = self._success.by_reward.holds(result.reward, result.metrics)
        timed_out = result.reward_timed_out
        if self._success.verifier:
            reply, stopped = model.transcript[-1]["content"], not model.truncated
            verified = verify(self._success.verifier, self._success.format, reply, row[self._answer_key], stopped)
            episode.vote = mask(vote_of(self._success.verifier, reply, stopped))
            success, timed_out = verified.correct, timed_out or verified.timed_out
            episode.well_formed, episode.disputed = verified.well_formed, verified.correct != rewarded
        episode.success, episode.reward, episode.metrics = success, result.reward, result.metrics
        episode.verifier_timed_out = timed_out
