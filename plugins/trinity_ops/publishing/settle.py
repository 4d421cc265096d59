"""Settle a run's verdict, whatever became of its stages."""

from trinity_ops.errors import OpsError
from trinity_ops.history import index
from trinity_ops.history.night import night_of
from trinity_ops.results.stored_run import StoredRun
from trinity_ops.results.summary import Origin, Summary, Verdict


def settle(stored: StoredRun, failure: tuple[str, str] | None, origin: Origin | None = None) -> Summary:
    """The summary that publish stored, or else a new `broken` one. `failure` is a failed stage and its cause."""
    summary = stored.summary()
    if not (summary and summary.results):
        stage, cause = failure or ("publish", f"Nothing is in {stored.locate()}. Do Airflow and Ray see one store?")
        verdict = Verdict(status="broken", stage=stage, headline=f"{stage} failed: {cause}")
        summary = Summary(benchmark=stored.benchmark, run=stored.run, origin=origin, verdict=verdict)
        stored.write(summary, {})
    index.record(stored.store, night_of(summary))
    if failure and summary.results:  # a clean-up that failed, or a rerun: neither may erase a published result
        raise OpsError(f"The run's published result in {stored.locate()} is left as it was.")
    return summary
