"""Settle a run's verdict, whatever became of its stages, and put it into words."""

from trinity_ops.errors import OpsError
from trinity_ops.results.stored_run import REPORT, StoredRun
from trinity_ops.results.summary import Summary, Verdict


def settle(stored: StoredRun, failure: tuple[str, str] | None) -> Summary:
    """The summary that publish stored, or else a new `broken` one. `failure` is a failed stage and its cause."""
    summary = stored.summary()
    if summary and summary.results:
        if failure:  # a clean-up that failed, or a rerun: neither may erase a published result
            raise OpsError(f"The run's published result in {stored.locate()} is left as it was.")
        return summary
    stage, cause = failure or ("publish", f"Nothing is in {stored.locate()}. Do Airflow and Ray see the same store?")
    summary = Summary(
        benchmark=stored.benchmark,
        run=stored.run,
        verdict=Verdict(status="broken", stage=stage, headline=f"{stage} failed: {cause}"),
    )
    stored.write(summary, {})
    return summary


def describe(summary: Summary, stored: StoredRun) -> list[str]:
    """The verdict's line, then the scores and the report's place."""
    lines = [f"{summary.benchmark} {summary.run}: {summary.verdict.status}: {summary.verdict.headline}"]
    if summary.results:
        lines += ["", *summary.results.scores.table(), "", f"Report: {stored.locate(REPORT)}"]
    return lines
