"""Give a finished training run its verdict, and the comparison that explains it."""

import logging
from pathlib import Path

from trinity_ops.errors import OpsError
from trinity_ops.history import index
from trinity_ops.history.baseline import read_choices
from trinity_ops.history.comparison import Side, compare
from trinity_ops.history.judging import judge
from trinity_ops.history.night import Night, night_of
from trinity_ops.results.stored_run import StoredRun
from trinity_ops.results.summary import Summary
from trinity_ops.store import Store

log = logging.getLogger(__name__)


def add_verdict(summary: Summary, store: Store, run_dir: Path) -> None:
    tonight = night_of(summary)
    earlier = [
        night
        for night in index.nights(store)
        if night.benchmark == tonight.benchmark and night.run < tonight.run and night.comparison_key
    ]
    summary.verdict = verdict = judge(tonight, earlier, read_choices(store, tonight.benchmark))
    # The comparison quotes the other run, so it must have the same readers.
    if not (quotable := [night for night in earlier if night.dag_id == tonight.dag_id]):
        return
    among = [night for night in quotable if night.run in verdict.baseline] or quotable
    nearest = max(among, key=lambda night: (-len(_differences(night, tonight)), night.run))
    if verdict.status == "new":
        different = _differences(nearest, tonight)
        verdict.headline += f"; {((tonight.score or 0) - (nearest.score or 0)) * 100:+z.1f} points on {nearest.run}"
        verdict.headline += f", which differs in {', '.join(different)}" if different else ""
    try:
        summary.comparison = compare(Side.of(StoredRun(store, nearest.benchmark, nearest.run)), Side(summary, run_dir))
    except (OpsError, OSError) as error:  # damage to an old run must not cost tonight's
        log.warning("Cannot compare with %s: %s", nearest, error)


def _differences(one: Night, other: Night) -> list[str]:
    return [part for part, digest in other.comparison_parts.items() if one.comparison_parts.get(part) != digest]
