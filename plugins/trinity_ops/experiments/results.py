"""What the store keeps of an experiment or a bisection, as `<benchmark>/studies/<id>.json`."""

import re
from datetime import UTC, datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, TypeAdapter

from trinity_ops.base.errors import OpsError
from trinity_ops.config.code import Commit
from trinity_ops.experiments.differences import Difference
from trinity_ops.records import FORMAT_VERSION
from trinity_ops.records.summary import Origin
from trinity_ops.store.backends import Store

STUDY_ID = re.compile(r"(experiment|baseline|bisect)-[0-9a-f]{12}")
FOLDER = "studies"

ExperimentStatus = Literal["running", "worse", "incomplete", "better", "cannot tell yet", "done"]


class TrialResult(BaseModel):
    seed: int | None
    state: Literal["waiting", "running", "finished", "broken"]
    run: str | None = None
    value: float | None = None  # the score, or what a bisection measures
    cause: str | None = None  # of a broken one


class ArmResult(BaseModel):
    name: str
    varied: dict[str, Any]
    code: dict[str, str]
    outcome: Literal["reference", "better", "worse", "cannot tell yet", "no result"]
    trials: list[TrialResult]
    score: float | None = None  # this and the speeds are means over the seeds
    base_score: float | None = None
    speeds: dict[str, float] = Field(default_factory=dict)
    gpu_hours: float | None = None  # of all its finished runs
    differences: dict[str, Difference] = Field(default_factory=dict)  # by measure. A speed's is of its logarithm
    caveat: str | None = None
    curve: dict[int, float] = Field(default_factory=dict)  # the mean training reward


class CommitResult(Commit):
    number: int  # 0 is the good end
    probability: float  # of being the first bad one
    is_untestable: bool
    trials: list[TrialResult]


class _StudyResult(BaseModel):
    format_version: int = FORMAT_VERSION
    id: str
    benchmark: str
    group: str
    label: str | None = None
    origin: Origin
    updated: datetime = Field(default_factory=lambda: datetime.now(UTC))
    headline: str


class ExperimentResult(_StudyResult):
    kind: Literal["experiment"] = "experiment"
    status: ExperimentStatus
    arms: list[ArmResult]

    @property
    def passed(self) -> bool:
        return self.status not in ("worse", "incomplete")


class BisectionResult(_StudyResult):
    kind: Literal["bisection"] = "bisection"
    status: Literal["running", "commit", "range", "not the code", "undecided"]
    package: str
    measure: str
    probability: float  # of the outcome
    first: Commit | None = None  # the first bad commit lies from `first` to `last`
    last: Commit | None = None
    not_the_code: float
    suspects: int
    new_runs: int
    commits: list[CommitResult]  # those that ran, or are not yet ruled out

    @property
    def passed(self) -> bool:
        return self.status != "undecided"


StudyResult = ExperimentResult | BisectionResult
_EITHER: TypeAdapter[StudyResult] = TypeAdapter(Annotated[StudyResult, Field(discriminator="kind")])


def key_of(benchmark: str, study_id: str, suffix: str = ".json") -> str:
    return f"{benchmark}/{FOLDER}/{study_id}{suffix}"


def parse_result(data: str | bytes) -> StudyResult:
    return _EITHER.validate_json(data)


def read_result(store: Store, benchmark: str, study_id: str) -> StudyResult | None:
    if (data := store.read(key := key_of(benchmark, study_id))) is None:
        return None
    try:
        return parse_result(data)
    except ValueError as error:
        raise OpsError(f"{store.locate(key)} is damaged. Run that study again: it reuses its runs.") from error


def results_of(store: Store, benchmark: str) -> tuple[list[StudyResult], list[str]]:
    """Return a benchmark's studies, and why any other cannot be read."""
    results, skipped = [], []
    for name in store.list(f"{benchmark}/{FOLDER}"):
        if name.endswith(".json") and STUDY_ID.fullmatch(study_id := name.removesuffix(".json")):
            try:
                results.append(read_result(store, benchmark, study_id))
            except OpsError as error:
                skipped.append(str(error))
    return list(filter(None, results)), skipped
