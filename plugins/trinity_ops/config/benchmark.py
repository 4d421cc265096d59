"""The benchmark file: Trinity's settings, the tasks, how success is judged, the schedule and the `cpu` profile."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import Field, model_validator

from trinity_ops import shipped
from trinity_ops.base.errors import OpsError
from trinity_ops.config.checks import Bound
from trinity_ops.config.documents import Document, parse, read_yaml
from trinity_ops.config.names import CHECKPOINT_RUNS, ROLLOUT_RUNS
from trinity_ops.config.options import Count, Positive
from trinity_ops.config.success import SuccessRule

# Becomes a file name and a store key.
Name = Annotated[str, Field(pattern=r"^[a-z0-9][a-z0-9_]*$")]
RowNumber = Annotated[int, Field(ge=0)]
_D = TypeVar("_D", bound=Document)


class TaskSource(Document):
    path: str | None = None  # a file, a folder or a hub name
    subset: str | None = None
    file: str | None = None  # one file of a hub data set
    split: str = "train"
    generator: str | None = None  # the dotted path of a function that yields rows
    arguments: dict[str, Any] = Field(default_factory=dict)
    rows: tuple[RowNumber, RowNumber] | None = None  # from the first, up to but not including the second

    @model_validator(mode="after")
    def _has_one_origin(self) -> Self:
        if (self.path is None) == (self.generator is None):
            raise ValueError("give either path or generator")
        return self

    def __str__(self) -> str:
        return str(self.path or self.generator)


class Sources(Document):
    train: TaskSource
    held_out: dict[Name, TaskSource] = Field(min_length=1)


class Tasks(Sources):
    shuffle_seed: int | None = None  # of the training rows. Without it, they are trained on in their order
    columns: dict[str, list[str]] = Field(default_factory=dict)  # those to keep, each with its other names
    files: list[str] = Field(default_factory=list)  # the columns that hold a file's path
    convert: str | None = None  # the dotted path of a function from a row to a task


class Success(Document):
    """The verifier decides, where there is one. Otherwise the workflow's `metric` must reach `at_least`."""

    verifier: Literal["number", "math", "countdown"] | None = None
    format: Literal["answer_tags", "think_and_answer_tags", "boxed"] | None = None
    metric: str = "reward"
    at_least: float = 1.0

    @property
    def by_reward(self) -> SuccessRule:
        return SuccessRule(self.metric, self.at_least)

    @property
    def rule(self) -> str:
        return f"the {self.verifier} verifier accepts the final answer" if self.verifier else str(self.by_reward)


class Evaluation(Document):
    temperature: float = Field(0.0, ge=0)
    # Set where temperature 0 was asked for. As a mere default, it gives way for tasks that have several samples.
    always_greedy: bool = Field(False, exclude_if=lambda value: not value)
    top_p: float = Field(1.0, gt=0, le=1)
    top_k: int = Field(-1, ge=-1)
    seed: int = 0
    max_tokens: Count | None = None  # default: training's
    samples: Count = 1
    limit: Count | None = None
    workers: Literal["threads", "processes"] = "threads"


class CpuProfile(Document):
    """The settings that the `cpu` profile layers over the rest of the file."""

    time_limit_hours: Positive = 2
    tasks: Sources | None = None
    evaluation: Evaluation = Field(default_factory=Evaluation)
    trinity: dict[str, Any] = Field(default_factory=dict)
    checks: list[Bound] | None = None  # in place of the others


class Benchmark(Document):
    name: Name
    description: str = ""
    schedule: str | None = None
    time_limit_hours: Positive = 24
    stall_minutes: Positive = 60
    scripted_reply: str | None = None
    tasks: Tasks
    success: Success = Field(default_factory=Success)
    evaluation: Evaluation = Field(default_factory=Evaluation)
    checks: list[Bound] = Field(default_factory=list)
    trinity: dict[str, Any]
    cpu: CpuProfile = Field(default_factory=CpuProfile)

    @model_validator(mode="after")
    def _has_a_free_name(self) -> Self:
        if self.name in (CHECKPOINT_RUNS, ROLLOUT_RUNS):
            raise ValueError(f"{self.name} is where one of our own DAGs publishes, so rename the file")
        return self

    def on_cpu(self) -> Self:
        """Return this benchmark with its `cpu` profile applied to all but `trinity`, which has more layers."""
        evaluation = self.cpu.evaluation.model_dump(exclude_unset=True)
        return self.model_copy(
            update={
                "time_limit_hours": self.cpu.time_limit_hours,
                "tasks": self.tasks.model_copy(update=dict(self.cpu.tasks or ())),
                "evaluation": self.evaluation.model_copy(update=evaluation),
                "checks": self.checks if self.cpu.checks is None else self.cpu.checks,
            }
        )


def benchmark_files(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("[!.]*") if path.suffix.lower() in (".yaml", ".yml"))


def name_of(file: Path) -> str:
    return re.sub(r"[\s-]+", "_", file.stem.lower())


def loosely(name: str) -> str:
    """Drop a name's case and separators, so that bench.py's `frozenlake` finds `frozen_lake`."""
    return re.sub(r"[\s_-]", "", name.lower())


def read_benchmark_file(model: type[_D], file: Path, name: str) -> _D:
    document = read_yaml(file)
    if not isinstance(document, dict):
        raise OpsError(f"{file} is not a benchmark: it must hold keys such as tasks and trinity.")
    if document.setdefault("name", name) != name:
        raise OpsError(f"In {file}: a benchmark is named by its file, so remove name or rename the file.")
    return parse(model, document, str(file))


def read_benchmark(file: Path, name: str) -> Benchmark:
    benchmark = read_benchmark_file(Benchmark, file, name)
    if file.parent != shipped.BENCHMARKS:
        for tasks in filter(None, (benchmark.tasks, benchmark.cpu.tasks)):
            for source in (tasks.train, *tasks.held_out.values()):
                if source.path and (file.parent / source.path).exists():
                    source.path = str(file.parent / source.path)
    return benchmark
