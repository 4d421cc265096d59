"""What the evaluation server must offer, so that evaluation sees the model as training's engines did."""

import math
from collections.abc import Iterable
from typing import Self

from pydantic import BaseModel

from trinity_ops.base.errors import OpsError
from trinity_ops.config.external import ExternalBenchmark
from trinity_ops.config.gpu_split import ClusterShape
from trinity_ops.config.options import ENGINE
from trinity_ops.config.plan import Plan
from trinity_ops.config.run_plan import RunPlan

UNSTATED_PROMPT_TOKENS = 4096
WORKFLOW_HOURS = 6.0  # for one set of weights on one benchmark
IDLE_SERVER_HOURS = 7  # a server starts beside the merge, which may take six. After that, Airflow must be gone


class ServerSettings(BaseModel):
    dtype: str
    max_model_len: int
    tp_size: int
    port: int | None  # None takes a free one
    vllm_arguments: list[str]
    cluster: ClusterShape | None = None  # the GPUs that its replicas fill. None is one replica

    @classmethod
    def of(cls, plan: RunPlan) -> Self:
        workflows = list(plan.trinity_benchmarks.values())
        default_dtype = "float32" if plan.profile == "cpu" else "bfloat16"
        return cls(
            dtype=workflows[0].dtype if workflows else default_dtype,
            max_model_len=max(map(context_needed, plan.benchmarks.values())),
            tp_size=_tp_size(plan),
            port=_port(plan.benchmarks.values()),
            vllm_arguments=_vllm_arguments(workflows),
            cluster=plan.training.cluster if plan.training else plan.cluster,
        )

    def shape(self, tp_size: int) -> ClusterShape:
        """Return the GPUs to serve on, which hold at least one replica of that size."""
        nodes, gpus_each = self.cluster or (1, 1)
        return ClusterShape(nodes, max(gpus_each, tp_size))

    def fit_to(self, plan: RunPlan, checkpoints: int) -> None:
        """Take of the site's GPUs only what so many checkpoints keep busy. A shape that the run was given stays."""
        nodes, gpus_each = self.shape(self.tp_size)
        if "gpu_per_node" not in plan.options and not plan.trinity_benchmarks:  # an external program uses one replica
            gpus_each = min(gpus_each, checkpoints * self.tp_size)
        if "node_num" not in plan.options:
            nodes = min(nodes, math.ceil(checkpoints / (gpus_each // self.tp_size)))
        self.cluster = ClusterShape(nodes, gpus_each)

    @property
    def merge_dtype(self) -> str:
        """The type to merge to. Rounding to bfloat16 would undo much of a short float32 run."""
        return "bfloat16" if self.dtype == "bfloat16" else "keep"


def evaluation_hours(plan: RunPlan, sets_of_weights: int) -> float:
    """Return how long a run's evaluation may take. It holds even if one replica has to do it all."""
    for_each_set = sum(
        each.time_limit_hours if isinstance(each, ExternalBenchmark) else WORKFLOW_HOURS
        for each in plan.benchmarks.values()
    )
    return max(WORKFLOW_HOURS, sets_of_weights * for_each_set)


def context_needed(benchmark: Plan | ExternalBenchmark) -> int:
    if isinstance(benchmark, ExternalBenchmark):
        return benchmark.max_model_len
    prompt = benchmark.count("model.max_prompt_tokens", UNSTATED_PROMPT_TOKENS)
    reply = benchmark.count("model.max_response_tokens")
    in_training = benchmark.count("model.max_model_len", prompt + reply)
    return in_training + max(0, (benchmark.evaluation.max_tokens or 0) - reply)


def _tp_size(plan: RunPlan) -> int:
    if training := plan.training:  # a training engine may span nodes, and the server cannot
        return min(training.gpus_per_engine, training.cluster.gpus_each)
    largest = max((benchmark.gpus_per_engine for benchmark in plan.trinity_benchmarks.values()), default=1)
    return int(plan.options.get("vllm_tp_size", largest))


def _port(benchmarks: Iterable[Plan | ExternalBenchmark]) -> int | None:
    ports = {each.port for each in benchmarks if isinstance(each, ExternalBenchmark) and each.port}
    if len(ports) > 1:
        raise OpsError("These benchmarks want the server on different ports. Evaluate them in separate runs.")
    return next(iter(ports), None)


def _vllm_arguments(plans: Iterable[Plan]) -> list[str]:
    flags = []
    for plan in plans:
        if plan.trinity.get("model.trust_remote_code"):
            flags.append("--trust-remote-code")
        if plan.trinity.get(f"{ENGINE}.enable_auto_tool_choice"):
            flags.append("--enable-auto-tool-choice")
        for parser in ("tool_call_parser", "reasoning_parser"):
            if name := plan.trinity.get(f"{ENGINE}.{parser}"):
                flags.append(f"--{parser.replace('_', '-')}={name}")
    return list(dict.fromkeys(flags))
