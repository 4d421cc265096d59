"""What a bisection looks for in each run, as a number that is lower when the run is worse."""

import math

from pydantic import BaseModel

from trinity_ops.config.study_options import Symptom
from trinity_ops.experiments.posterior import Kind
from trinity_ops.records.summary import Summary
from trinity_ops.store.backends import Store
from trinity_ops.store.run_entry import TRAINING_THROUGHPUT, RunEntry, entry_of
from trinity_ops.store.stored_run import StoredRun


class Fault(BaseModel):
    symptom: Symptom
    # Which speed, which check's measure, or which stage. None is any check, or a stage not yet known.
    detail: str | None = None

    @classmethod
    def shown_by(cls, bad: Summary | None, asked: Symptom | None) -> "Fault":
        """Return the fault that was asked for, or else the bad run's plainest."""
        shown: dict[Symptom, str | None] = {}
        if bad:
            verdict = bad.verdict
            fallen = [check.measure for check in verdict.checks if check.status == "regressed"]
            if verdict.status == "broken":
                shown["crash"] = entry_of(bad).stage
            if "score" in fallen:
                shown["score"] = None
            for bound in verdict.bounds:
                if bound.status == "failed":
                    shown.setdefault("check", bound.measure)
            for measure in fallen:
                if measure != "score":
                    shown.setdefault("speed", measure)
        symptom = asked or next(iter(shown), "score")
        return cls(symptom=symptom, detail=shown.get(symptom, TRAINING_THROUGHPUT if symptom == "speed" else None))

    @property
    def kind(self) -> Kind:
        return "binary" if self.symptom in ("check", "crash") else "continuous"

    def __str__(self) -> str:
        if self.symptom == "speed":
            return str(self.detail)
        return (
            f"{self.symptom} {'in' if self.symptom == 'crash' else 'of'} {self.detail}" if self.detail else self.symptom
        )

    def value_of(self, run: RunEntry, store: Store) -> float | None:
        """Return None for a run that tells nothing of this fault."""
        if self.symptom == "score":
            return run.score
        if self.symptom == "speed":
            speed = None if run.resumed else run.speeds.get(str(self.detail))
            return math.log(speed.tokens_per_second) if speed else None
        if self.symptom == "crash":
            if run.status != "broken":
                return 1.0
            return 0.0 if crashed_in(run) == self.detail and self.detail else None
        if not (summary := StoredRun(store, run.benchmark, run.run).summary()):
            return None
        bounds = [each for each in summary.verdict.bounds if self.detail in (None, each.measure)]
        applied = [each.status for each in bounds if each.status != "not applied"]
        return float("failed" not in applied) if applied else None


def crashed_in(run: RunEntry) -> str | None:
    """Return the stage in which a run broke, unless someone stopped it."""
    return None if run.headline.startswith("stopped") else run.stage
