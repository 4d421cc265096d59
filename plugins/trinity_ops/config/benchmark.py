"""The benchmark file: Trinity's settings, the tasks, how success is judged, the schedule and the `cpu` profile."""

from collections.abc import Mapping
from typing import Annotated, Any, Self

from pydantic import Field, model_validator

from trinity_ops import shipped
from trinity_ops.config.documents import Document, parse, read_yaml
from trinity_ops.config.options import Count, Positive
from trinity_ops.errors import OpsError, unknown_name

# Becomes a file name and a store key.
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_]*$")]
Row = Annotated[int, Field(ge=0)]


class TaskSource(Document):
    path: str | None = None  # a file, a folder or a hub name
    subset: str | None = None
    split: str = "train"
    generator: str | None = None  # the dotted path of a function that yields rows
    arguments: dict[str, Any] = Field(default_factory=dict)
    rows: tuple[Row, Row] | None = None  # from the first, up to but not including the second
    convert: str | None = None  # the dotted path of a function, for rows that are not Trinity tasks yet

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.generator is None):
            raise ValueError("give either path or generator")
        return self


class Tasks(Document):
    train: TaskSource
    held_out: dict[Name, TaskSource] = Field(min_length=1)


class Success(Document):
    """An episode is solved when this metric of the workflow's, or its `reward`, reaches a value."""

    metric: str = "reward"
    at_least: float = 1.0

    def judge(self, reward: float, metrics: Mapping[str, float]) -> bool:
        values = {**metrics, "reward": reward}
        if self.metric not in values:
            raise OpsError(unknown_name("success metric", self.metric, values))
        return values[self.metric] >= self.at_least

    def __str__(self) -> str:
        return f"{self.metric} >= {self.at_least:g}"


class Evaluation(Document):
    temperature: float = Field(0.0, ge=0)
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int = Field(-1, ge=-1)
    seed: int = 0
    samples: Count = 1
    limit: Count | None = None


class CpuProfile(Document):
    """`trinity` is layered over the benchmark's own. Each other key replaces the benchmark's whole."""

    time_limit_hours: Positive | None = None
    tasks: Tasks | None = None
    evaluation: Evaluation | None = None
    trinity: dict[str, Any]


class Benchmark(Document):
    name: Name
    description: str = ""
    schedule: str | None = None
    time_limit_hours: Positive = 24
    tasks: Tasks
    success: Success = Field(default_factory=Success)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    trinity: dict[str, Any]
    cpu: CpuProfile


def benchmark_names() -> list[str]:
    return sorted(path.stem for path in shipped.BENCHMARKS.glob("*.yaml"))


def load_benchmark(name: str) -> Benchmark:
    name = name.lower()  # as bench.py does
    if name not in benchmark_names():
        raise OpsError(unknown_name("benchmark", name, benchmark_names()))
    path = shipped.BENCHMARKS / f"{name}.yaml"
    return parse(Benchmark, {**read_yaml(path), "name": name}, str(path))
