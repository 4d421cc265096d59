"""Everything that shapes a reply in evaluation. Each request states all of it, so no server default can leak in."""

from typing import Self

from pydantic import BaseModel

from trinity_ops.config.plan import TASKSET, Plan


class Sampling(BaseModel):
    temperature: float
    top_p: float
    top_k: int
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    max_tokens: int
    max_prompt_tokens: int | None
    seed: int
    enable_thinking: bool | None
    chat_template: str | None  # None leaves it to a server whose model we cannot see

    @classmethod
    def of(cls, plan: Plan, models_template: str | None) -> Self:
        return cls(
            **plan.evaluation.model_dump(include={"temperature", "top_p", "top_k", "seed"}),
            max_tokens=plan.trinity.get(f"{TASKSET}.rollout_args.max_tokens")
            or plan.count("model.max_response_tokens"),
            max_prompt_tokens=plan.trinity.get("model.max_prompt_tokens"),
            enable_thinking=plan.trinity.get("model.enable_thinking"),
            chat_template=plan.trinity.get("model.custom_chat_template") or models_template,
        )
