"""A run's verdict, with the figures behind it."""

from typing import Literal

from pydantic import BaseModel, Field

Status = Literal["improved", "steady", "regressed", "new", "broken"]
Trend = Literal["improved", "steady", "regressed"]
Measure = Literal["score", "training throughput", "serving speed"]
DiagnosisKind = Literal[
    "no reward spread", "entropy collapse", "KL blow-up", "gradient blow-up", "length limit", "reward hacking"
]


class Check(BaseModel):
    """One measure against its series. Where it was not judged, it has only a `value` and a `remark`."""

    measure: Measure
    value: float
    nights: int  # in the baseline
    status: Trend | None = None
    usual: float | None = None
    smallest_drop: float | None = None  # that shows in one night: a difference for the score, and else a share
    since: str | None = None  # the run with which a regression or a gain began
    nights_since: int | None = None  # counting that run and this one
    mean_since: float | None = None
    remark: str | None = None  # why it was not judged

    def amount(self, value: float | None) -> str:
        if value is None:
            return ""
        return f"{value:.1%}" if self.measure == "score" else f"{value:,.0f} tokens/s"

    def drop(self) -> str:
        if self.smallest_drop is None:
            return ""
        return f"{self.smallest_drop * 100:.1f} points" if self.measure == "score" else f"{self.smallest_drop:.0%}"

    def onset(self) -> str:
        if not self.since:
            return ""
        if self.nights_since == 1:
            return f"since this run, {self.since}"
        return f"since {self.since}, at {self.amount(self.mean_since)} over {self.nights_since} nights"

    def text(self) -> str:
        if self.status is None:
            return f"{self.measure} {self.amount(self.value)}: not judged, as {self.remark}"
        return (
            f"{self.measure} {self.amount(self.value)} against {self.amount(self.usual)} over {self.nights} nights: "
            f"{f'{self.status} {self.onset()}'.strip()}; a drop of {self.drop()} would show at once"
        )


class BoundResult(BaseModel):
    """One of the benchmark file's `checks`."""

    measure: str
    status: Literal["passed", "failed", "not applied"]
    value: float | None = None
    at_least: float | None = None
    at_most: float | None = None
    text: str


class Diagnosis(BaseModel):
    """Something that went wrong inside training. It explains a verdict, and does not change it."""

    kind: DiagnosisKind
    step: int
    text: str


class Verdict(BaseModel):
    status: Status
    headline: str
    stage: str | None = None  # where a broken run broke
    checks: list[Check] = Field(default_factory=list)
    bounds: list[BoundResult] = Field(default_factory=list)
    diagnoses: list[Diagnosis] = Field(default_factory=list)
    baseline: list[str] = Field(default_factory=list)  # the runs that the score was judged against
    reruns: dict[str, float] = Field(default_factory=dict)  # of a doubtful night: each run with its score
    control: str | None = None  # what the base model's score says about the evaluation itself
