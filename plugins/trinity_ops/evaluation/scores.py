"""The result of an evaluation, as `scores.json` and the published summary hold it."""

from pydantic import BaseModel

from trinity_ops.evaluation.settings import Sampling
from trinity_ops.serving.speed import ServingSpeed

SCORES_FILE = "scores.json"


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
    errors: int  # further episodes that could not be played, and are no part of any score
    solved: Estimate
    reward: Estimate
    well_formed: float | None  # shares of the episodes
    truncated: float | None
    disputed: int  # episodes on which the training reward and the verifier disagree
    verifier_timeouts: int

    def remarks(self) -> str:
        parts = {
            f"{self.well_formed or 0:.0%} kept to the format": self.well_formed is not None,
            f"{self.errors} could not be played, and are left out": self.errors,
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
    """From the first model to the last, paired by task."""

    solved: Estimate
    reward: Estimate


class Scores(BaseModel):
    success_rule: str
    sampling: Sampling | None  # None for an outside benchmark
    models: dict[str, ModelScores]
    change: Change | None
    serving: ServingSpeed | None
    resumed: bool

    @property
    def last(self) -> Score:
        """Of the trained model, or of the latest step."""
        return [*self.models.values()][-1].overall

    def rows(self) -> list[tuple[str, str, str]]:
        """The label, the share solved and the mean reward: of each model, of each of several sets, and the change."""
        scores = {}
        for name, model in self.models.items():
            scores[name] = model.overall
            if len(model.by_taskset) > 1:
                scores |= {f"{name}: {taskset}": score for taskset, score in model.by_taskset.items()}
        rows = [(label, score.solved.text(".1%"), score.reward.text(".3f")) for label, score in scores.items()]
        if self.change:
            rows.append(("change", self.change.solved.text("+.1%"), self.change.reward.text("+.3f")))
        return rows

    def remarks(self) -> list[str]:
        return [f"{name}: {text}" for name, model in self.models.items() if (text := model.overall.remarks())]

    def table(self) -> list[str]:
        rows = [("", "solved [95% interval]", "mean reward [95% interval]"), *self.rows()]
        width = max(len(label) for label, *_ in rows) + 3
        lines = [f"{label:<{width}}{solved:<28}{reward}" for label, solved, reward in rows]
        return [*lines, "", *self.remarks()] if self.remarks() else lines
