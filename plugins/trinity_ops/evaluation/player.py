"""Play one episode through the Trinity workflow class that training uses."""

import asyncio
import copy
import zlib
from typing import Any

import openai
from trinity.common.config import FormatConfig, GenerationConfig
from trinity.common.workflows import Task

from trinity_ops.config.plan import TASKSET, Plan
from trinity_ops.config.tasksets import Row
from trinity_ops.config.trinity_check import workflow_and_reward
from trinity_ops.episode import Episode
from trinity_ops.evaluation.served_model import ServedModel
from trinity_ops.evaluation.settings import Sampling


class Player:
    def __init__(self, plan: Plan, client: openai.OpenAI, model: str, sampling: Sampling) -> None:
        self._client, self._model, self._sampling = client, model, sampling
        self._success = plan.success
        self._taskset = plan.section(TASKSET)
        self._workflow, self._reward = workflow_and_reward(plan)

    def play(self, episode: Episode, row: Row) -> Episode:
        """Fill in `episode`, which so far only says which task and sample it is."""
        # Each episode has its own seed, the same on every night and for every set of weights.
        seed = zlib.crc32(f"{self._sampling.seed}/{episode.taskset}/{episode.task}/{episode.sample}".encode())
        model = ServedModel(self._client, self._model, self._sampling, seed)
        try:
            last = self._run(model, row)[-1]  # a step-wise workflow repeats the final reward on each step
            if model.failure:
                raise model.failure
            reward, metrics = float(last.reward), {name: float(value) for name, value in (last.metrics or {}).items()}
            success = self._success.judge(reward, metrics)
            episode = episode.model_copy(update={"reward": reward, "metrics": metrics, "success": success})
        except Exception as error:  # the workflow and the reward are the user's code
            episode = episode.model_copy(update={"error": f"{type(error).__name__}: {error}"})
        return episode.model_copy(
            update={"messages": model.transcript, "turns": model.turns, "truncated": model.truncated}
        )

    def _run(self, model: ServedModel, row: Row) -> Any:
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
        return asyncio.run(workflow.run_async()) if workflow.is_async else workflow.run()
