"""What to evaluate in an `eval_checkpoint` run: its `--conf` keys, its form and its flags."""

import re
from typing import Any, Literal

from pydantic import BaseModel, Field, field_validator

from trinity_ops.config.benchmark import RowNumber
from trinity_ops.config.documents import Form, parse
from trinity_ops.config.options import ALIASES, Options, Profile
from trinity_ops.config.outside import OutsideBenchmark
from trinity_ops.config.plan import Plan
from trinity_ops.config.site import Site
from trinity_ops.errors import OpsError

# Those of a benchmark's options that bear on evaluation.
SHARED_OPTIONS = ("profile", "eval_taskset_path", "eval_limit", "eval_samples", "vllm_tp_size", "overrides")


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


class CheckpointPlan(BaseModel):
    wanted: CheckpointOptions
    options: dict[str, Any]
    profile: Profile
    benchmarks: list[OutsideBenchmark | Plan]


def plan_checkpoint(site: Site, given: dict[str, Any], source: str) -> CheckpointPlan:
    """`given` has the keys of `CheckpointOptions`, and any of `SHARED_OPTIONS`."""
    theirs = {key: value for key, value in given.items() if key in Options.model_fields or key in ALIASES}
    options = parse(Options, theirs, source)
    if unused := [name for name in options.given() if name not in SHARED_OPTIONS]:
        raise OpsError(f"In {source}: {', '.join(unused)} is for training, and a checkpoint is only evaluated.")
    wanted = parse(CheckpointOptions, {key: value for key, value in given.items() if key not in theirs}, source)
    profile = options.profile or site.profile or "gpu"
    names = dict.fromkeys(map(site.name_of, wanted.benchmarks))
    if options.eval_taskset_path and len(names) > 1:
        raise OpsError("eval_taskset_path replaces one benchmark's tasks, so name only one benchmark with it.")
    # The server's size is the whole run's, and need not fit a benchmark's training split.
    each = options.model_copy(update={"profile": profile, "vllm_tp_size": None})
    benchmarks = [site.evaluation_plan(name, each) for name in names]
    return CheckpointPlan(wanted=wanted, options=options.given(), profile=profile, benchmarks=benchmarks)
