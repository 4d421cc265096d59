"""Run a Trinity workflow outside of Trinity, against any object that has its model's methods."""

import asyncio
import copy
import logging
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from trinity.common.config import FormatConfig, GenerationConfig
from trinity.common.experience import Experience
from trinity.common.workflows import Task
from trinity.utils.log import get_logger

from trinity_ops.config.options import TASKSET
from trinity_ops.config.plan import Plan
from trinity_ops.records.scores import Sampling
from trinity_ops.trinity_adapter.guarded_reward import GuardedReward
from trinity_ops.trinity_adapter.validation import workflow_and_reward


class WorkflowResult(NamedTuple):
    reward: float
    metrics: dict[str, float]
    reward_timed_out: bool


class WorkflowRunner:
    def __init__(self, plan: Plan, sampling: Sampling) -> None:
        self._taskset, self._sampling, self._success_metric = plan.section(TASKSET), sampling, plan.success.metric
        self._workflow_class, self._reward_class = workflow_and_reward(plan)
        # As in training, all workflows then share this logger. Otherwise each sets up its own anew, which clears the
        # cache of every logger in the process. They log what the model wrote, and that is in the transcripts.
        get_logger("evaluation", in_ray_actor=True).handlers = [logging.NullHandler()]

    def run(self, model: Any, row: Mapping[str, Any]) -> WorkflowResult:
        workflow, guard = self._make_workflow(model, row), None
        if GuardedReward.is_needed_for(reward_fn := getattr(workflow, "reward_fn", None)):
            arguments = self._taskset.get("reward_fn_args", {})
            workflow.reward_fn = guard = GuardedReward(reward_fn, arguments, self._success_metric)
        outcome = asyncio.run(workflow.run_async()) if workflow.is_async else workflow.run()
        if isinstance(outcome, dict):  # a `WorkflowWithRecording` returns its metrics, and gave the model its reward
            reward, metrics = model.recorded_reward, outcome
        else:  # a step-wise workflow repeats the final reward on each step
            reward, metrics = outcome[-1].reward, outcome[-1].metrics or {}
        if reward is None or not math.isfinite(reward):
            raise ValueError(f"the workflow gave the reward {reward}")
        metrics = {name: float(value) for name, value in metrics.items() if math.isfinite(value)}
        return WorkflowResult(float(reward), metrics, bool(guard and guard.timed_out))

    def _make_workflow(self, model: Any, row: Mapping[str, Any]) -> Any:
        taskset, row = copy.deepcopy((self._taskset, row))  # workflows write to what they are given
        sampling = self._sampling.model_dump(include={"temperature", "top_p", "top_k", "max_tokens"})
        task = Task(
            workflow=self._workflow_class,
            reward_fn=self._reward_class,
            repeat_times=1,
            format_args=FormatConfig(**taskset.get("format", {})),
            rollout_args=GenerationConfig(**sampling),
            workflow_args=taskset.get("workflow_args", {}),
            reward_fn_args=taskset.get("reward_fn_args", {}),
            raw_task=row,
            is_eval=True,
        )
        workflow = task.to_workflow(model)
        if getattr(workflow, "can_repeat", False):
            workflow.set_repeat_times(1, 0)
        return workflow


def placeholder_experience(text: str, prompt_length: int, response_length: int) -> Any:
    """Return an experience with real text. Nothing is trained on it, so its tokens only have the right lengths."""
    response_length = max(response_length, 1)
    return Experience(
        tokens=torch.zeros(prompt_length + response_length, dtype=torch.int32),
        logprobs=torch.zeros(response_length),
        action_mask=torch.ones(response_length, dtype=torch.bool),
        prompt_length=prompt_length,
        response_text=text,
    )
