"""Play one episode through the Trinity workflow class that training uses, and judge it."""

import asyncio
import copy
import math
import zlib
from typing import Any

import msgspec
from trinity.common.config import FormatConfig, GenerationConfig
from trinity.common.workflows import Task

from trinity_ops.config.plan import TASKSET, Plan
from trinity_ops.config.trinity_check import workflow_and_reward
from trinity_ops.episode import Episode
from trinity_ops.evaluation.endpoint import Endpoint
from trinity_ops.evaluation.guarded_reward import GuardedReward
from trinity_ops.evaluation.served_model import ServedModel
from trinity_ops.evaluation.settings import Sampling
from trinity_ops.reading.tables import Row
from trinity_ops.verifiers.judge import judge


class Player:
    def __init__(self, plan: Plan, base_url: str, model: str, sampling: Sampling) -> None:
        self._endpoint, self._sampling = Endpoint(base_url, model, sampling), sampling
        self._success, self._answer_key = plan.success, str(plan.answer_key)
        self._taskset = plan.section(TASKSET)
        self._workflow, self._reward = workflow_and_reward(plan)

    def play(self, episode: Episode, row: Row) -> Episode:
        """Fill in `episode`, which so far only says which task and sample it is."""
        # Each episode has its own seed, the same on every night and for every set of weights.
        seed = zlib.crc32(f"{self._sampling.seed}/{episode.taskset}/{episode.task}/{episode.sample}".encode())
        model = ServedModel(self._endpoint, seed)
        try:
            outcome = self._outcome(model, row)
        except Exception as error:  # the workflow and the reward are the user's code
            outcome = {"error": f"{type(error).__name__}: {error}"}
        played = {"messages": model.transcript, "turns": model.turns, "truncated": model.truncated}
        return msgspec.structs.replace(episode, **outcome, **played, response_tokens=model.response_tokens)

    def _outcome(self, model: ServedModel, row: Row) -> dict[str, Any]:
        workflow, guard = self._make_workflow(model, row), None
        if GuardedReward.is_needed_for(reward_fn := getattr(workflow, "reward_fn", None)):
            arguments = self._taskset.get("reward_fn_args", {})
            workflow.reward_fn = guard = GuardedReward(reward_fn, arguments, self._success.metric)
        experiences = asyncio.run(workflow.run_async()) if workflow.is_async else workflow.run()
        if model.failure:
            raise model.failure
        last = experiences[-1]  # a step-wise workflow repeats the final reward on each step
        if last.reward is None or not math.isfinite(last.reward):
            raise ValueError(f"the workflow gave the reward {last.reward}")
        reward = float(last.reward)
        metrics = {name: float(value) for name, value in (last.metrics or {}).items() if math.isfinite(value)}
        rewarded = self._success.by_reward.holds(reward, metrics)
        stuck = bool(guard and guard.timed_out)
        outcome = {"reward": reward, "metrics": metrics, "success": rewarded, "verifier_timed_out": stuck}
        if self._success.verifier:
            found = judge(
                self._success.verifier, self._success.format, model.transcript[-1]["content"], row[self._answer_key]
            )
            outcome |= {
                "success": found.correct,
                "well_formed": found.well_formed,
                "disputed": found.correct != rewarded,
                "verifier_timed_out": stuck or found.timed_out,
            }
        return outcome

    def _make_workflow(self, model: ServedModel, row: Row) -> Any:
        taskset, row = copy.deepcopy((self._taskset, row))  # workflows write to what they are given
        task = Task(
            workflow=self._workflow,
            reward_fn=self._reward,
            repeat_times=1,
            format_args=FormatConfig(**taskset.get("format", {})),
            rollout_args=GenerationConfig(
                **self._sampling.model_dump(include={"temperature", "top_p", "top_k", "max_tokens"})
            ),
            workflow_args=taskset.get("workflow_args", {}),
            reward_fn_args=taskset.get("reward_fn_args", {}),
            raw_task=row,
            is_eval=True,
        )
        workflow = task.to_workflow(model)
        if workflow.can_repeat:
            workflow.set_repeat_times(1, 0)
        return workflow
