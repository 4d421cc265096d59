"""Give a finished run its verdict, with the diagnoses and the comparison that explain it."""

import logging
from collections.abc import Sequence

from trinity_ops.base.errors import OpsError
from trinity_ops.records.analysis import added_up
from trinity_ops.records.episode import read_episodes
from trinity_ops.records.run import Run
from trinity_ops.records.run_folder import TRAINED
from trinity_ops.records.summary import Results, Summary
from trinity_ops.records.training import TrainingMetrics
from trinity_ops.records.verdict import Verdict
from trinity_ops.store.backends import Store
from trinity_ops.store.baseline_policy import read_policy
from trinity_ops.store.nights import may_be_night, reruns_of
from trinity_ops.store.run_entry import RunEntry, entry_of
from trinity_ops.store.stored_run import StoredRun
from trinity_ops.verdict.baseline import differing_parts
from trinity_ops.verdict.bounds import check_bounds
from trinity_ops.verdict.commits import commits_since_healthy, regressed_since
from trinity_ops.verdict.comparison import Side, compare
from trinity_ops.verdict.diagnoses import diagnose
from trinity_ops.verdict.judging import judge

log = logging.getLogger(__name__)


def unjudged_verdict(results: Results) -> Verdict:
    """Return `new`, which is all that a run without training gets: it has no series to be judged against."""
    if not results.evaluations:
        return Verdict(status="new", headline=f"{results.source}: {added_up(results.analysis.values()).headline()}")
    step = list(results.steps.values())[-1]
    weights = results.source if step is None else f"{results.source} at step {step}"
    solved = "; ".join(f"{name} {each.scores.last.solved.text('.1%')}" for name, each in results.evaluations.items())
    return Verdict(status="new", headline=f"{weights} solved {solved}")


def add_verdict(summary: Summary, run: Run, metrics: TrainingMetrics, store: Store, known: Sequence[RunEntry]) -> None:
    """Judge a training run against the `known` runs, and put the verdict and the comparison into its summary."""
    tonight = entry_of(summary)
    earlier = [
        entry
        for entry in known
        if entry.benchmark == tonight.benchmark and entry.run < tonight.run and entry.comparison_key
    ]
    reruns = reruns_of(tonight, known)
    tonight.rerun_scores = list(reruns.values())
    summary.verdict = judge(tonight, earlier, read_policy(store, tonight.benchmark))
    summary.verdict.reruns = reruns
    if summary.results:
        _add_findings(summary.verdict, summary.results, run, metrics)
    summary.code_changes = commits_since_healthy(summary, known)
    # The comparison quotes the other run, so it must have the same readers.
    quotable = [entry for entry in earlier if entry.dag_id == tonight.dag_id and may_be_night(entry)]
    if quotable:
        _add_comparison(summary, run, tonight, quotable, store)


def _add_findings(verdict: Verdict, results: Results, run: Run, metrics: TrainingMetrics) -> None:
    """Add what the run shows by itself, with no history."""
    plan, _ = run.require_training()
    verdict.bounds = check_bounds(plan, results.evaluations[plan.benchmark].scores, metrics)
    if failed := [bound.text for bound in verdict.bounds if bound.status == "failed"]:
        verdict.status = "regressed"
        verdict.headline = f"a check failed: {'; '.join(failed)}; {verdict.headline}"
    replies = (episode.response() for episode in read_episodes(run.folder.evaluation / f"{TRAINED}.jsonl"))
    verdict.diagnoses = diagnose(results, metrics, replies)


def _add_comparison(summary: Summary, run: Run, tonight: RunEntry, earlier: list[RunEntry], store: Store) -> None:
    verdict = summary.verdict
    # A slower night may still be in the score's baseline, and would hide what changed when the speed fell.
    onset = regressed_since(verdict) or run.id
    healthy = [entry for entry in earlier if entry.run in verdict.baseline and entry.run < onset]
    nearest = max(healthy or earlier, key=lambda entry: (-len(differing_parts(entry, tonight)), entry.run))
    if verdict.status == "new":
        verdict.headline += f"; {((tonight.score or 0) - (nearest.score or 0)) * 100:+z.1f} points on {nearest.run}"
        if different := differing_parts(nearest, tonight):
            verdict.headline += f", which differs in {', '.join(different)}"
    try:
        summary.comparison = compare(Side.of(StoredRun(store, nearest.benchmark, nearest.run)), Side(summary, run.path))
    except (OpsError, OSError) as error:  # damage to an old run must not cost tonight's
        log.warning("Cannot compare with %s: %s", nearest, error)
