"""The options of an experiment and of a bisection. Beside these, each takes the options of a run."""

from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, field_validator

from trinity_ops.config.documents import Form, parse
from trinity_ops.config.options import ALIASES, Count, Options

Symptom = Literal["score", "speed", "check", "crash"]
MAX_SEEDS = 100
Seeds = Annotated[Count, Field(le=MAX_SEEDS)]


class StudyOptions(Form):
    benchmark: str = Field(description="The benchmark's name.")


class ExperimentOptions(StudyOptions):
    vary: dict[str, list[Any]] | None = Field(
        None,
        description="The values to compare, by option, `overrides.<key>` or `code.<name>`. "
        "The first of each makes the reference.",
    )
    seeds: Seeds | None = Field(None, description="Runs of each arm. Default: 3.")
    fill_baseline: Seeds | None = Field(
        None, description="Compare nothing, and add this many runs with different seeds to the nightly baseline."
    )
    runs_at_once: Annotated[Count, Field(le=64)] | None = Field(
        None, description="Default: as many as the cluster's GPUs hold, or at least 4 under an autoscaler."
    )

    @field_validator("vary", mode="before")
    @classmethod
    def _split(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            return given
        return {key: values.split(",") if isinstance(values, str) else values for key, values in given.items()}


class BisectOptions(StudyOptions):
    good: str | None = Field(None, description="A run or a git ref. Default: the last healthy night.")
    bad: str | None = Field(None, description="A run or a git ref. Default: the first night of the current regression.")
    code: str | None = Field(None, description="The package to bisect. Default: the one that changed.")
    symptom: Symptom | None = Field(None, description="What went wrong. Default: what the bad night shows, or `score`.")
    max_runs: Annotated[Count, Field(le=200)] | None = Field(
        None, description="Stop after this many new runs. Default: 20 for 32 commits, and 2 more for twice as many."
    )


_S = TypeVar("_S", bound=StudyOptions)


def split_study_options(model: type[_S], given: dict[str, Any], source: str) -> tuple[_S, Options]:
    """Return the study's own options, and those that all its runs share."""
    shared = {key for key in given if (key in Options.model_fields or key in ALIASES) and key not in model.model_fields}
    own = parse(model, {key: value for key, value in given.items() if key not in shared}, source)
    return own, parse(Options, {key: given[key] for key in shared}, source)
