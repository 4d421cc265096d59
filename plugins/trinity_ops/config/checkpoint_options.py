"""What to evaluate in an `eval_checkpoint` run: its `--conf` keys, its form and its flags."""

import re
from typing import Any, Literal

from pydantic import Field, field_validator

from trinity_ops.config.benchmark import RowNumber
from trinity_ops.config.documents import Form
from trinity_ops.config.evaluation_options import SAMPLING_OPTIONS

# Those of a benchmark's options that bear on evaluation.
EVALUATION_OPTIONS = ("profile", "eval_taskset_path", "eval_limit", *SAMPLING_OPTIONS, "overrides")
SHARED_OPTIONS = (*EVALUATION_OPTIONS, "node_num", "gpu_per_node", "vllm_tp_size", "code", "group", "label")
MAX_STEPS = 200  # each is a whole model on disk


class CheckpointOptions(Form):
    checkpoint: str = Field(
        description="A run folder, a step's folder, a Hugging Face folder, a hub name, or a published run."
    )
    benchmarks: list[str] = Field(min_length=1, description="The benchmarks to score it on, with commas between.")
    steps: Literal["all"] | list[RowNumber] = Field(
        default_factory=list, description="Of a run folder: `all`, or steps such as `100,200`. Default: the latest."
    )
    base_model: str | None = Field(None, description="Supplies a tokenizer, or the weights under LoRA adapters.")

    @field_validator("benchmarks", "steps", mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        if isinstance(given, str):
            return "all" if given.lower() == "all" else re.findall(r"[^\s,;]+", given)
        return [given] if isinstance(given, int) else given
