"""Which of a benchmark's runs are the nights of a series, and which series is the nightly one."""

from collections import Counter
from collections.abc import Sequence

from trinity_ops.config.names import dag_id_of
from trinity_ops.store.run_entry import RunEntry

RECENT_RUNS = 14


def nights_of(series: Sequence[RunEntry]) -> list[RunEntry]:
    own_dag = _own_dag(series)
    return [run for run in series if may_be_night(run) and run.dag_id == own_dag]


def nightly_series(runs: Sequence[RunEntry]) -> list[RunEntry]:
    """Return the nights of a benchmark's nightly series, whatever else has run since.

    With no scheduled run at all, that is the series that ran most often of late.
    """
    trained = [run for run in runs if run.comparison_key and may_be_night(run)]
    if not trained:
        return []
    scheduled = [run for run in trained if run.purpose == "nightly"]
    if scheduled:
        key = scheduled[-1].comparison_key
    else:
        ((key, _),) = Counter(run.comparison_key for run in reversed(trained[-RECENT_RUNS:])).most_common(1)
    return nights_of([run for run in runs if run.comparison_key == key])


def rerun_recipe(night: RunEntry) -> str:
    """Return what the `trial` of each of a night's reruns starts with."""
    return f"rerun-{night.run}"


def reruns_of(night: RunEntry, known: Sequence[RunEntry]) -> dict[str, float]:
    """Return the scores of a night's finished reruns, by run. One that measured something else does not count."""
    own = [run for run in known if (run.trial or "").startswith(rerun_recipe(night))]
    return {run.run: run.score for run in own if run.score is not None and run.comparison_key == night.comparison_key}


def may_be_night(run: RunEntry) -> bool:
    return run.purpose in ("nightly", "manual") and not run.ran_other_code


def _own_dag(series: Sequence[RunEntry]) -> str | None:
    """Return the DAG that a series belongs to: the one that schedules it, or else the benchmark's, or else its first.

    `trinity-ops run` runs the benchmark's DAG.
    """
    runs = [run for run in series if may_be_night(run)]
    runs = [run for run in runs if run.purpose == "nightly"] or runs
    runs = [run for run in runs if run.dag_id == dag_id_of(run.benchmark)] or runs
    return runs[0].dag_id if runs else None
