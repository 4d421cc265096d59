"""The result of an evaluation, as `scores.json` and the published summary hold it."""

from pydantic import BaseModel

from trinity_ops.evaluation.settings import Sampling

SCORES_FILE = "scores.json"
BASE, TRAINED = "base", "trained"  # the labels of a benchmark run's two sets of weights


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
    solved: Estimate
    reward: Estimate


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
    sampling: Sampling
    models: dict[str, ModelScores]
    change: Change | None

    def rows(self) -> list[tuple[str, str, str]]:
        """For each model and then for the change: its label, the share solved and the mean reward."""
        rows = [(name, m.overall.solved.text(".1%"), m.overall.reward.text(".3f")) for name, m in self.models.items()]
        if self.change:
            rows.append(("change", self.change.solved.text("+.1%"), self.change.reward.text("+.3f")))
        return rows

    def table(self) -> list[str]:
        rows = [("", "solved [95% interval]", "mean reward [95% interval]"), *self.rows()]
        return [f"{label:<10}{solved:<28}{reward}" for label, solved, reward in rows]
