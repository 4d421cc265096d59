"""The result of an evaluation, as `scores.json` and the published summary hold it."""

from typing import Any, Self

from pydantic import BaseModel, Field

from trinity_ops.config.options import ENGINE, TASKSET
from trinity_ops.config.plan import Plan

SCORES_FILE = "scores.json"


class Sampling(BaseModel):
    """All that shapes a reply in evaluation. A request states all that the endpoint takes, so no default leaks in."""

    temperature: float
    top_p: float
    top_k: int
    min_p: float = 0.0
    repetition_penalty: float = 1.0
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    max_tokens: int
    max_prompt_tokens: int | None  # a longer prompt gets no reply. None where training answers any prompt
    seed: int
    enable_thinking: bool | None
    chat_template: str | None  # None leaves it to a server whose model we cannot see

    @classmethod
    def of(cls, plan: Plan, models_template: str | None) -> Self:
        truncates = plan.trinity.get(f"{ENGINE}.enable_prompt_truncation")
        if truncates is None:
            truncates = plan.trinity.get("model.enable_prompt_truncation", True)
        return cls(
            **plan.evaluation.model_dump(include={"temperature", "top_p", "top_k", "seed"}),
            max_tokens=plan.evaluation.max_tokens
            or plan.trinity.get(f"{TASKSET}.rollout_args.max_tokens")
            or plan.count("model.max_response_tokens"),
            max_prompt_tokens=plan.trinity.get("model.max_prompt_tokens") if truncates else None,
            enable_thinking=plan.trinity.get("model.enable_thinking"),
            chat_template=plan.read_chat_template() or models_template,
        )


class ServingSpeed(BaseModel):
    tokens_per_second: float  # of output, over all requests
    median_latency: float  # of a whole request, in seconds
    p95_latency: float
    load: dict[str, int]
    hardware: dict[str, Any]

    def text(self) -> str:
        return (
            f"{self.tokens_per_second:,.0f} output tokens a second with {self.load['at_once']} requests at once; "
            f"a request takes {self.median_latency:.2f} s, or {self.p95_latency:.2f} s at the 95th percentile"
        )


class Estimate(BaseModel):
    """A mean over tasks, with its 95% confidence interval. One task gives no interval for a reward."""

    value: float
    low: float | None
    high: float | None

    def text(self, spec: str) -> str:
        interval = "" if self.low is None else f" [{self.low:{spec}}, {self.high:{spec}}]"
        return f"{self.value:{spec}}{interval}"


class Score(BaseModel):
    tasks: int
    episodes: int
    errors: int  # further episodes that could not be run, and are no part of any score
    solved: Estimate
    reward: Estimate
    well_formed: float | None  # shares of the episodes
    truncated: float | None
    disputed: int  # episodes on which the training reward and the verifier disagree
    verifier_timeouts: int
    # By names such as avg@8, pass@8 and maj@8. There is no maj@k without a verifier, and earlier releases stored none.
    at_k: dict[str, Estimate] = Field(default_factory=dict)

    def remarks(self) -> str:
        parts = {
            f"{self.well_formed or 0:.0%} kept to the format": self.well_formed is not None,
            f"{self.errors} could not be run, and are left out": self.errors,
            f"{self.truncated or 0:.0%} ran into a length limit": self.truncated,
            f"the training reward and the verifier disagree on {self.disputed}": self.disputed,
            f"a verifier was stopped on {self.verifier_timeouts}": self.verifier_timeouts,
        }
        return "; ".join(text for text, applies in parts.items() if applies)


class ModelScores(BaseModel):
    weights: str | None
    overall: Score
    by_taskset: dict[str, Score]


class Change(BaseModel):
    """The change from the first model to the last, paired by task."""

    solved: Estimate
    reward: Estimate


class Scores(BaseModel):
    success_rule: str
    sampling: Sampling | None  # None for an external benchmark
    models: dict[str, ModelScores]
    change: Change | None
    serving: ServingSpeed | None  # of one replica
    replicas: int = 1
    resumed: bool
    unstated: list[str] = Field(default_factory=list)  # the settings that the endpoint would not take

    @property
    def first(self) -> Score:
        """The score of the base model, or of the earliest step."""
        return next(iter(self.models.values())).overall

    @property
    def last(self) -> Score:
        """The score of the trained model, or of the latest step."""
        return [*self.models.values()][-1].overall

    def rows(self) -> list[tuple[str, str, str]]:
        """Return a label, the share solved and the mean reward for each model, each of several sets and the change."""
        scores = self._by_label()
        rows = [(label, score.solved.text(".1%"), score.reward.text(".3f")) for label, score in scores.items()]
        if self.change:
            rows.append(("change", self.change.solved.text("+.1%"), self.change.reward.text("+.3f")))
        return rows

    def at_k_tables(self) -> dict[tuple[str, ...], list[tuple[str, ...]]]:
        """Return a table for each k above 1, by its columns' names. A row is a label, and then the figures."""
        tables: dict[tuple[str, ...], list[tuple[str, ...]]] = {}
        for label, score in self._by_label().items():
            if score.at_k and "avg@1" not in score.at_k:
                row = (label, *(estimate.text(".1%") for estimate in score.at_k.values()))
                tables.setdefault(tuple(score.at_k), []).append(row)
        return tables

    def remarks(self) -> list[str]:
        remarks = [f"{name}: {text}" for name, model in self.models.items() if (text := model.overall.remarks())]
        if self.unstated:
            remarks.append(f"These could not be stated, as the endpoint does not take them: {', '.join(self.unstated)}")
        return remarks

    def _by_label(self) -> dict[str, Score]:
        scores = {}
        for name, model in self.models.items():
            scores[name] = model.overall
            if len(model.by_taskset) > 1:
                scores |= {f"{name}: {taskset}": score for taskset, score in model.by_taskset.items()}
        return scores
